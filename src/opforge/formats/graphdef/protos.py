"""Protobuf messages, to and from the bytes of a file."""

from __future__ import annotations

import codecs
import functools
import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from opforge.data import dtypes
from opforge.data.dtypes import DType
from opforge.errors import FormatError, require
from opforge.support.messages import printable, shorten

Message: TypeAlias = Any

GraphDef = require("tensorboard.compat.proto.graph_pb2", "graphdef").GraphDef
NodeDef = require("tensorboard.compat.proto.node_def_pb2", "graphdef").NodeDef
MetaGraphDef = require("tensorboard.compat.proto.meta_graph_pb2", "graphdef").MetaGraphDef
OpList = require("tensorboard.compat.proto.op_def_pb2", "graphdef").OpList
_DataType = require("tensorboard.compat.proto.types_pb2", "graphdef").DataType
json_format = require("google.protobuf.json_format", "graphdef")
_text_format = require("google.protobuf.text_format", "graphdef")
_message = require("google.protobuf.message", "graphdef")

_MAX_MESSAGE_BYTES = 2**31 - 1
_TOO_LARGE = "a protobuf file may hold at most 2 GiB"
# tf.io.write_graph writes text unless it is told not to, so many a .pb file holds text.
_TEXT_START = re.compile(rb"(\xef\xbb\xbf)?\s*(node|op|library) \{\r?\n")
_UNKNOWN_TYPE = re.compile(r'DataType" has no value named (\w+)')

_NUMBERS = {dtype.proto_name: number for number, dtype in enumerate(dtypes.ALL, 1)}
_INSTALLED = {number: name for name, number in _DataType.items()}
"""An older tensorboard lacks some of the narrow types."""


def read_dtype(number: int) -> DType:
    if number not in _INSTALLED and 0 < number <= len(dtypes.ALL):
        raise _lacking(dtypes.ALL[number - 1].proto_name)
    return dtypes.as_dtype(_INSTALLED.get(number, f"number {number}"))


def write_dtype(dtype: DType) -> int:
    if _NUMBERS[dtype.proto_name] not in _INSTALLED:
        raise _lacking(dtype.proto_name)
    return _NUMBERS[dtype.proto_name]


def check_dtypes(message: Message) -> None:
    """Refuse a type anywhere in the message that tensorboard has no name for."""
    for field, content in message.ListFields():
        items = content.values() if isinstance(content, Mapping) else content
        for item in items if isinstance(items, Iterable) else [items]:
            if field.enum_type is _DataType.DESCRIPTOR and item not in _INSTALLED:
                read_dtype(item)
            elif isinstance(item, _message.Message):
                check_dtypes(item)


def _lacking(proto_name: str) -> FormatError:
    return FormatError(
        f"the installed tensorboard has no {proto_name}, so a file cannot hold the type "
        f"{dtypes.as_dtype(proto_name)}. Upgrade it: pip install --upgrade tensorboard"
    )


def read(path: Path, message: Message) -> Message:
    if path.stat().st_size > _MAX_MESSAGE_BYTES:
        raise FormatError(_TOO_LARGE)
    content, kind = path.read_bytes(), message.DESCRIPTOR.name
    if not content:
        raise FormatError("the file is empty")
    try:
        if _is_text(path) or _TEXT_START.match(content):
            return _text_format.ParseLines(_lines(content), message)
        message.ParseFromString(content)
    except _message.DecodeError:
        raise FormatError(f"the file is truncated or damaged, or is not a binary {kind}") from None
    except UnicodeError:
        raise FormatError("the file is not UTF-8 text. If it is binary, name it .pb") from None
    except RecursionError:
        raise FormatError("the file's messages are nested too deeply") from None
    except (_text_format.ParseError, ValueError) as error:
        unknown = _UNKNOWN_TYPE.search(str(error))
        if unknown and unknown[1] in _NUMBERS:
            raise _lacking(unknown[1]) from None
        problem = f"the file is truncated or damaged, or is not a text {kind}"
        raise FormatError(f"{problem}: {printable(_without_middle(str(error)))}") from None
    return message


@functools.cache
def saved_model_class() -> Any:
    """Tensorboard has the messages in a SavedModel, but not the one around them."""
    file = require("google.protobuf.descriptor_pb2", "graphdef").FileDescriptorProto(
        name="opforge/saved_model.proto",
        package="opforge",
        dependency=[MetaGraphDef.DESCRIPTOR.file.name],
    )
    fields, meta_graph = file.message_type.add(name="SavedModel").field, MetaGraphDef.DESCRIPTOR
    fields.add(name="saved_model_schema_version", number=1, type="TYPE_INT64")
    fields.add(
        name="meta_graphs", number=2, label="LABEL_REPEATED", type_name=f".{meta_graph.full_name}"
    )
    descriptor = meta_graph.file.pool.AddSerializedFile(file.SerializeToString())
    factory = require("google.protobuf.message_factory", "graphdef")
    return factory.GetMessageClass(descriptor.message_types_by_name["SavedModel"])


def is_meta_graph(path: Path) -> bool:
    """Its first bytes are too like a GraphDef's to tell by."""
    try:
        nodes = [] if _is_text(path) else read(path, MetaGraphDef()).graph_def.node
    except FormatError:
        return False
    return bool(nodes) and all(node.name and node.op for node in nodes)


def serialize(path: Path, message: Message) -> bytes:
    try:
        content: bytes = (
            _text_format.MessageToString(message, as_utf8=False).encode()
            if _is_text(path)
            else message.SerializeToString(deterministic=True)
        )
    except _message.EncodeError:
        raise FormatError(_TOO_LARGE) from None
    if len(content) > _MAX_MESSAGE_BYTES:
        raise FormatError(_TOO_LARGE)
    return content


def _is_text(path: Path) -> bool:
    return path.suffix.lower() == ".pbtxt"


def _lines(content: bytes) -> list[str]:
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = io.TextIOWrapper(io.BytesIO(content), "utf-16" if is_wide else "utf-8-sig").read()
    return text.split("\n")


def _without_middle(problem: str) -> str:
    """The parser quotes the whole line, between the position and the cause."""
    return problem if len(problem) < 300 else shorten(problem, 150) + problem[-150:]
