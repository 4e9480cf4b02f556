"""A model's graph and the bodies inside it, with functions inlined and names checked."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TypeProto

from opforge.errors import FormatError
from opforge.formats.onnx.converters import plain_domain
from opforge.formats.onnx.functions import inlined_nodes
from opforge.formats.ordering import in_order
from opforge.releases import installed
from opforge.support.messages import brief, printable, shorten, suggest

MAX_NESTING = 12
"""How deep the bodies of If, Loop and their like may lie inside each other."""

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
    opset: int
    """The version of its domain."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    bodies: Mapping[str, Body]
    """Its attributes that are graphs."""
    proto: NodeProto

    @staticmethod
    def of(proto: NodeProto, owner: Body) -> Step:
        inputs, outputs = _texts(proto.input), _texts(proto.output)
        name, domain, op_type = _texts([proto.name, proto.domain, proto.op_type])
        _texts(attribute.name for attribute in proto.attribute)
        name, domain = name or next(filter(None, outputs), ""), plain_domain(domain)
        graphs = {a.name: a.g for a in proto.attribute if a.type == AttributeProto.GRAPH}
        bodies = {key: Body(graph, graph.node, owner.model, owner) for key, graph in graphs.items()}
        opset = owner.model.opsets.get(domain, 1)
        return Step(name, domain, op_type, opset, inputs, outputs, bodies, proto)

    @property
    def title(self) -> str:
        """The op's full name."""
        return f"{self.domain}::{self.op_type}" if self.domain else self.op_type

    @property
    def reads(self) -> list[str]:
        """Its inputs, and the values that its bodies take from around it."""
        captured = (name for body in self.bodies.values() for name in body.captured)
        return [*filter(None, self.inputs), *captured]

    def __str__(self) -> str:
        return f"{printable(shorten(self.title))} (node {brief(self.name)})"


class Body:
    """An ONNX graph. One that is an attribute of a node has an `outer` one."""

    def __init__(
        self, graph: GraphProto, nodes: Iterable[NodeProto], model: Model, outer: Body | None
    ) -> None:
        if graph.sparse_initializer:
            raise FormatError("sparse initializers are not supported")
        self.model, self.outer = model, outer
        self.depth: int = outer.depth + 1 if outer else 0
        if self.depth > MAX_NESTING:
            raise FormatError(f"its graphs are nested more than {MAX_NESTING} deep")
        self.steps = [Step.of(node, self) for node in nodes]
        self.initializers = _by_name(graph.initializer, "initializers")
        self.inputs = _by_name(graph.input, "inputs")
        if model.ir_version < 4:  # every initializer had to be listed as an input then
            self.inputs = {k: v for k, v in self.inputs.items() if k not in self.initializers}
        self.outputs = _texts(info.name for info in graph.output)
        infos = *graph.value_info, *graph.output, *graph.input
        self.types: dict[str, TypeProto] = {info.name: info.type for info in infos}
        self.producers: dict[str, int | None] = dict.fromkeys([*self.inputs, *self.initializers])
        """For each value, the position of the step that gives it."""
        for position, step in enumerate(self.steps):
            for name in filter(None, step.outputs):
                if name in self.producers:
                    raise FormatError(f"{step} gives {brief(name)}, which is already defined")
                self.producers[name] = position

    @functools.cached_property
    def captured(self) -> dict[str, None]:
        """The names that it reads and does not define, in order."""
        names = *(name for step in self.steps for name in step.reads), *self.outputs
        return dict.fromkeys(name for name in names if name not in self.producers)

    def owner_of(self, name: str) -> Body:
        """This body or one around it, whichever defines the value."""
        return self.outer.owner_of(name) if self.outer and name not in self.producers else self

    def walk(self, steps: Iterable[Step]) -> Iterator[tuple[Body, Step]]:
        """Some of its steps and all that lie inside them, each with its body."""
        for step in steps:
            yield self, step
            for body in step.bodies.values():
                yield from body.walk(body.steps)

    def steps_for(self, outputs: Iterable[str], given: Collection[str]) -> list[Step]:
        """Those that compute `outputs` from the values that are `given`, in order."""

        def producers(names: Iterable[str]) -> list[int]:
            positions = (self.producers[name] for name in names if name not in given)
            return [position for position in positions if position is not None]

        def parents(position: int) -> list[int]:
            step = self.steps[position]
            try:
                return producers(step.reads)
            except KeyError as error:
                name = brief(error.args[0])
                raise FormatError(f"{step} reads {name}, which nothing defines") from None

        order = in_order(producers(outputs), parents, lambda at: brief(self.steps[at].name))
        return [self.steps[position] for position in order]


class Model(Body):
    def __init__(self, proto: ModelProto, path: Path | None = None) -> None:
        if not proto.HasField("graph"):
            raise FormatError(f"{_DAMAGED}: it has no graph")
        self.path, self.ir_version = path, proto.ir_version
        self.opsets = {plain_domain(entry.domain): entry.version for entry in proto.opset_import}
        super().__init__(proto.graph, inlined_nodes(proto, self.opsets), self, None)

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
        if version is None and any(not step.domain for _, step in self.walk(self.steps)):
            raise FormatError("the model does not say which version of ONNX's ops it uses")
        if version is not None and not 0 < version <= newest:
            release = _FIRST_RELEASES.get(version)
            need = f", which needs onnx {release} or later" if release else ""
            raise FormatError(
                f"the model uses opset {version}{need}, but onnx {installed('onnx')} is installed, "
                f"and knows only opsets 1 to {newest}"
            )

    def require(self, name: str) -> None:
        if name not in self.producers:
            hint = suggest(name, list(self.producers)[:5000])
            raise FormatError(f"the model has no value {brief(name)}{hint}")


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
