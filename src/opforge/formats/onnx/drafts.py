"""ONNX nodes while they are being written, and how they become protos."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from opforge.data.arrays import Array
from opforge.data.dtypes import DTypeLike, as_dtype
from opforge.data.shapes import Shape, ShapeLike
from opforge.formats.onnx import tensors
from opforge.formats.onnx.naming import Names
from opforge.formats.ordering import in_order
from opforge.graph.node import Value
from opforge.support.messages import shorten

ValueType: TypeAlias = tuple[DTypeLike, ShapeLike] | None


class Wire:
    """A value in the ONNX graph. It gets its name last, when the graph's own have been given."""

    def __init__(self, stem: str, source: Draft | None = None, data: Array | None = None) -> None:
        self.stem, self.source, self.data = stem, source, data
        self.name: str | None = None
        self.hint: Value | None = None
        """A value whose shape is worth recording, since a reader might not infer it."""


class Draft:
    """An ONNX node whose values may not have their names yet."""

    def __init__(
        self, proto: NodeProto, inputs: Sequence[Wire | None], count: int, owner: Block | None
    ) -> None:
        self.proto, self.inputs, self.owner = proto, inputs, owner
        self.outputs = [Wire(proto.name, self) for _ in range(count)]
        self.blocks: dict[str, Block] = {}
        """Its attributes that are graphs."""

    def needs(self) -> list[Draft]:
        inner = (draft for block in self.blocks.values() for draft in block.outer)
        return [*sources(self.inputs), *inner]


class Block:
    """A graph that is an attribute. It owns the nodes that were written while it was open."""

    def __init__(self, stem: str, input_types: Sequence[ValueType]) -> None:
        self.inputs = {Wire(f"{stem}/input"): type_ for type_ in input_types}
        self.outputs: dict[Wire, ValueType] = {}
        self.drafts: list[Draft] = []
        self.outer: list[Draft] = []
        """The nodes around it whose results it reads."""
        self.verdict: Wire | None = None
        """A further output, which needs all of its checks. It is added if the node has any."""
        self.has_checks = False

    def close(self, outputs: dict[Wire, ValueType]) -> None:
        self.outputs, self.drafts, self.outer = outputs, [], []
        for draft in in_order(sources(outputs), lambda x: x.needs() if x.owner is self else ()):
            (self.drafts if draft.owner is self else self.outer).append(draft)


class Body(NamedTuple):
    nodes: list[NodeProto]
    constants: list[TensorProto]
    hints: dict[str, Value]


class Namer:
    """Names are distinct across all of a body's graphs, and constants lie outside them all."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._values, self._nodes = Names(reserved), Names([])
        self._constants: list[TensorProto] = []

    def body(self, drafts: Iterable[Draft]) -> Body:
        body = Body([], self._constants, {})
        for draft in drafts:
            proto = draft.proto
            proto.name = self._nodes.fresh(proto.name)
            proto.input.extend(self._name(wire) if wire else "" for wire in draft.inputs)
            for wire in draft.outputs:
                if wire.name is None and wire.hint is not None:
                    body.hints[self._name(wire)] = wire.hint
                proto.output.append(self._name(wire))
            for key, block in draft.blocks.items():
                proto.attribute.append(helper.make_attribute(key, self._graph(key, block)))
            body.nodes.append(proto)
        return body

    def _graph(self, name: str, block: Block) -> GraphProto:
        inputs, body = list(map(self._info, block.inputs.items())), self.body(block.drafts)
        hints = [_info(key, (value.dtype, value.shape)) for key, value in body.hints.items()]
        outputs = list(map(self._info, block.outputs.items()))
        return helper.make_graph(body.nodes, name, inputs, outputs, value_info=hints)

    def _info(self, item: tuple[Wire, ValueType]) -> ValueInfoProto:
        return _info(self._name(item[0]), item[1])

    def _name(self, wire: Wire) -> str:
        if wire.name is None:
            wire.name = self._values.fresh(shorten(wire.stem, 300))
            if wire.data is not None:
                self._constants.append(tensors.write_tensor(wire.data, wire.name))
        return wire.name


def _info(name: str, type_: ValueType) -> ValueInfoProto:
    if type_ is None:
        return ValueInfoProto(name=name)
    return helper.make_value_info(name, tensors.write_type(as_dtype(type_[0]), Shape(type_[1])))


def sources(wires: Iterable[Wire | None]) -> list[Draft]:
    return [wire.source for wire in wires if wire and wire.source]
