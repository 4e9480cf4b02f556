"""The type of each field of an OpDef in protobuf's JSON form.

A reader checks its data, and gives it back in one form: with numbers parsed, with fields under
their names in the .proto file, and without those that are null. It raises ValueError.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from opforge.data import dtypes
from opforge.data.shapes import is_integer
from opforge.defs import tensor_proto, values
from opforge.defs.bounds import COMPARISONS
from opforge.defs.printing import VALUE_KINDS
from opforge.support.messages import brief, shorten, suggest

Path: TypeAlias = tuple[str, ...]
Reader: TypeAlias = Callable[[Any, Path], Any]

MAX_DEPTH = 100
"""Protobuf's own limit."""

FLAGS = (
    "is_commutative",
    "is_aggregate",
    "is_stateful",
    "allows_uninitialized_input",
    "is_distributed_communication",
)


def _fault(path: Path, problem: str) -> ValueError:
    return ValueError(f"{shorten('.'.join(path).replace('.[', '['), 200) or 'it'} {problem}")


def _scalar(description: str, parse: Callable[[Any], Any]) -> Reader:
    """`parse` refuses with None or a ValueError."""

    def read(data: Any, path: Path) -> Any:
        with suppress(ValueError, OverflowError):
            if (value := parse(data)) is not None:
                return value
        raise _fault(path, f"is {brief(data)}, but must be {description}")

    return read


def _instance(description: str, *types: type) -> Reader:
    return _scalar(description, lambda data: data if isinstance(data, types) else None)


def _parse_int(data: Any) -> int | None:
    is_whole = is_integer(data) or (isinstance(data, float) and data.is_integer())
    return int(data) if is_whole or isinstance(data, str) else None


def _parse_float(data: Any) -> float | None:
    return float(data) if is_integer(data) or isinstance(data, float | str) else None


def _parse_bytes(data: Any) -> str | None:
    return values.to_text(base64.b64decode(data, validate=True)) if isinstance(data, str) else None


def _parse_name(data: Any) -> str | None:
    return values.to_text(values.to_bytes(data)) if isinstance(data, str) else None


_text = _instance("a string", str)
_bool = _instance("true or false", bool)
_object = _instance("an object", Mapping)
_array = _instance("a list", list, tuple)
_number = _scalar("a number", lambda data: None if _parse_float(data) is None else data)
_int = _scalar("an int", _parse_int)
_name = _scalar("a string", _parse_name)


def _type(data: Any, path: Path) -> dtypes.DType:
    if _text(data, path) not in dtypes.BY_NAME:
        raise _fault(path, f"has the {dtypes.unknown_type(data)}")
    return dtypes.BY_NAME[data]


def _attr_name(data: Any, path: Path) -> str:
    if not isinstance(data, str):
        raise _fault(path, f"is wrong: {brief(data)} is not the name of an attr")
    return data


def _list(read: Reader) -> Reader:
    return lambda data, path: [read(x, (*path, f"[{i}]")) for i, x in enumerate(_array(data, path))]


def _map(read: Reader) -> Reader:
    return lambda data, path: {
        _name(key, (*path, "key")): read(item, (*path, key))
        for key, item in _object(data, path).items()
    }


def _message(fields: Mapping[str, Reader], *required: str, is_open: bool = False) -> Reader:
    """An open message may have other fields, such as those that only TensorFlow acts on."""
    names = {re.sub("_(.)", lambda match: match[1].upper(), name): name for name in fields}
    names |= {name: name for name in fields}

    def read(data: Any, path: Path) -> dict[str, Any]:
        if len(path) > MAX_DEPTH:
            raise _fault(path, "is nested too deeply")
        found = {}
        for key, item in _object(data, path).items():
            if key not in names and not is_open:
                raise _fault(path, f"has an unknown field {brief(key)}{suggest(str(key), fields)}")
            if key in names and item is not None:
                found[names[key]] = fields[names[key]](item, (*path, key))
        for name in required:
            if name not in found:
                raise _fault((*path, repr(name)), "is missing")
        return found

    return read


_dim = _message({"size": _int, "name": _text})
ELEMENTS: dict[values.AttrKind, Reader] = {
    "string": _scalar("a string in base64", _parse_bytes),
    "int": _int,
    "float": _scalar("a float", _parse_float),
    "bool": _bool,
    "type": _type,
    "shape": _message({"dim": _list(_dim), "unknown_rank": _bool}),
    "func": _message({"name": _name, "attr": _map(lambda data, path: read_value(data, path))}),
}
ELEMENTS["tensor"] = _message(
    {
        "dtype": _type,
        "tensor_shape": ELEMENTS["shape"],
        "version_number": _int,
        **{
            field: ELEMENTS[kind] if field in tensor_proto.RAW_FIELDS else _list(ELEMENTS[kind])
            for field, kind in tensor_proto.FIELD_KINDS.items()
        },
    },
    "dtype",
)
read_value: Reader = _message(
    {
        **{field: ELEMENTS[kind] for field, kind in VALUE_KINDS.items()},
        "list": _message({field: _list(ELEMENTS[kind]) for field, kind in VALUE_KINDS.items()}),
    }
)

read_attr = _message(
    {
        "name": _text,
        "type": _text,
        "default_value": read_value,
        "description": _text,
        "has_minimum": _bool,
        "minimum": _int,
        "allowed_values": read_value,
        "opforge": _message(
            {
                "allowed_values": read_value,
                "bounds": _message(dict.fromkeys(COMPARISONS, _number)),
                "length": _message(dict.fromkeys(COMPARISONS, _int)),
                "int_type": _type,
                "is_optional": _bool,
            }
        ),
    },
    "name",
    "type",
    is_open=True,
)

read_arg = _message(
    {
        "name": _text,
        "type": _type,
        **dict.fromkeys(("type_attr", "type_list_attr", "number_attr"), _attr_name),
        "is_ref": _bool,
        "description": _text,
        "opforge": _message({"shape": _array, "is_optional": _bool}),
    },
    "name",
    is_open=True,
)

read_op = _message(
    {
        "name": _text,
        **dict.fromkeys(("attr", "input_arg", "output_arg"), _list(_object)),
        "summary": _text,
        "description": _text,
        "deprecation": _message({"version": _int, "explanation": _text}),
        **dict.fromkeys(FLAGS, _bool),
        "opforge": _message(
            {
                **dict.fromkeys(("is_batched", "has_surrogate_gradient"), _bool),
                **dict.fromkeys(("not_differentiable", "saves", "linear"), _list(_text)),
                "residual_arg": _list(_object),
            }
        ),
    },
    "name",
    is_open=True,
)
