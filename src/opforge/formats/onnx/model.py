"""A model's main graph, with its functions inlined and its names checked."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto

from opforge.errors import FormatError
from opforge.formats.onnx.converters import plain_domain
from opforge.formats.onnx.functions import differs, inlined_nodes
from opforge.formats.ordering import in_order
from opforge.releases import installed
from opforge.support.messages import brief, listing, printable, shorten, suggest

OLDEST_OPSET = 11
"""An older model loads too, if none of its ops had changed by then."""

_FIRST_RELEASES = {
    23: "1.18",
    24: "1.19",
    25: "1.20",
    26: "1.21",
    27: "1.22",
    28: "1.23",
    29: "1.24",
}
"""Of the opsets that the oldest supported onnx has not heard of."""

_DAMAGED = "the file is truncated or damaged, or is not an ONNX model"


class Step(NamedTuple):
    """An ONNX node. An input or output that is left out has the name ""."""

    name: str
    domain: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    proto: NodeProto

    @staticmethod
    def of(proto: NodeProto) -> Step:
        inputs, outputs = _texts(proto.input), _texts(proto.output)
        name, domain, op_type = _texts([proto.name, proto.domain, proto.op_type])
        _texts(attribute.name for attribute in proto.attribute)
        name = name or next(filter(None, outputs), "")
        return Step(name, plain_domain(domain), op_type, inputs, outputs, proto)

    @property
    def title(self) -> str:
        """The op's full name."""
        return f"{self.domain}::{self.op_type}" if self.domain else self.op_type

    def __str__(self) -> str:
        return f"{printable(shorten(self.title))} (node {brief(self.name)})"


class Model:
    def __init__(self, proto: ModelProto, path: Path | None = None) -> None:
        if not proto.HasField("graph"):
            raise FormatError(f"{_DAMAGED}: it has no graph")
        if proto.graph.sparse_initializer:
            raise FormatError("sparse initializers are not supported")
        graph = proto.graph
        self.path, self.ir_version = path, proto.ir_version
        self.opsets = {plain_domain(entry.domain): entry.version for entry in proto.opset_import}
        self.steps = [Step.of(node) for node in inlined_nodes(proto, self.opsets)]
        self.initializers = _by_name(graph.initializer, "initializers")
        self.inputs = _by_name(graph.input, "inputs")
        if self.ir_version < 4:  # every initializer had to be listed as an input then
            self.inputs = {k: v for k, v in self.inputs.items() if k not in self.initializers}
        self.outputs = _texts(info.name for info in graph.output)
        infos = *graph.value_info, *graph.output, *graph.input
        self.types = {info.name: info.type for info in infos}
        self.producers: dict[str, int | None] = dict.fromkeys([*self.inputs, *self.initializers])
        """For each value, the position of the step that gives it."""
        for position, step in enumerate(self.steps):
            for name in filter(None, step.outputs):
                if name in self.producers:
                    raise FormatError(f"{step} gives {brief(name)}, which is already defined")
                self.producers[name] = position

    @staticmethod
    def read(path: Path) -> Model:
        size = path.stat().st_size
        if size > onnx.checker.MAXIMUM_PROTOBUF:
            raise FormatError("a protobuf file may hold at most 2 GiB")
        if not size:
            raise FormatError("the file is empty")
        try:
            return Model(ModelProto.FromString(path.read_bytes()), path)
        except DecodeError:
            raise FormatError(_DAMAGED) from None

    def check_opset(self) -> None:
        version, newest = self.opsets.get(""), onnx.defs.onnx_opset_version()
        if version is None and any(not step.domain for step in self.steps):
            raise FormatError("the model does not say which version of ONNX's ops it uses")
        if version is not None and not 0 < version <= newest:
            release = _FIRST_RELEASES.get(version)
            need = f", which needs onnx {release} or later" if release else ""
            raise FormatError(
                f"the model uses opset {version}{need}, but onnx {installed('onnx')} is installed, "
                f"and knows only opsets 1 to {newest}"
            )
        if version is not None and version < OLDEST_OPSET:
            used = {step.op_type for step in self.steps if not step.domain}
            if changed := sorted(op for op in used if differs(op, version, OLDEST_OPSET)):
                raise FormatError(
                    f"the model uses opset {version}, but {listing(changed)} can be read only "
                    f"from opset {OLDEST_OPSET} on. Update it with onnx.version_converter"
                )

    def require(self, name: str) -> None:
        if name not in self.producers:
            hint = suggest(name, list(self.producers)[:5000])
            raise FormatError(f"the model has no value {brief(name)}{hint}")

    def steps_for(self, outputs: Iterable[str], given: Collection[str]) -> list[Step]:
        """Those that compute `outputs` from the values that are `given`, in order."""

        def producers(names: Iterable[str]) -> list[int]:
            positions = (self.producers[name] for name in names if name and name not in given)
            return [position for position in positions if position is not None]

        def parents(position: int) -> list[int]:
            step = self.steps[position]
            try:
                return producers(step.inputs)
            except KeyError as error:
                name = brief(error.args[0])
                raise FormatError(f"{step} reads {name}, which nothing defines") from None

        order = in_order(producers(outputs), parents, lambda at: brief(self.steps[at].name))
        return [self.steps[position] for position in order]


def _texts(names: Iterable[Any]) -> tuple[str, ...]:
    """Protobuf gives bytes for a string that is not UTF-8."""
    texts = tuple(names)
    for text in texts:
        if not isinstance(text, str):
            raise FormatError(f"it is damaged: the name {brief(text)} is not UTF-8")
    return texts


def _by_name(items: Iterable[Any], role: str) -> dict[str, Any]:
    found = {}
    for item in items:
        (name,) = _texts([item.name])
        if name in found or not name:
            raise FormatError(f"the model's {role} need distinct names, but one is {brief(name)}")
        found[name] = item
    return found
