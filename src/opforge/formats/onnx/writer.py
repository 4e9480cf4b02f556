"""Collects the ONNX nodes that exporters write."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, TensorProto, helper

from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.errors import FormatError
from opforge.formats.onnx import tensors
from opforge.formats.onnx.naming import Names
from opforge.formats.ordering import in_order
from opforge.graph.node import Value
from opforge.support.messages import brief, shorten

OPSET = 21
IR_VERSION = 10


class Wire:
    """A value in the ONNX graph. It gets its name last, when the graph's own have been given."""

    def __init__(self, stem: str, source: Draft | None = None, data: Array | None = None) -> None:
        self.stem, self.source, self.data = stem, source, data
        self.name: str | None = None
        self.hint: Value | None = None
        """A value whose shape is worth recording, since a reader might not infer it."""


class Draft:
    """An ONNX node whose values may not have their names yet."""

    def __init__(self, proto: NodeProto, inputs: Sequence[Wire | None], count: int) -> None:
        self.proto, self.inputs = proto, inputs
        self.outputs = [Wire(proto.name, self) for _ in range(count)]


class Body(NamedTuple):
    nodes: list[NodeProto]
    constants: list[TensorProto]
    hints: dict[str, Value]


class Writer:
    """Has a method for each of ONNX's ops in opset 21, such as `onnx.Softmax(x, axis=-1)`.

    An input is a graph value, the result of another call, an array, or None to leave it out.
    Python's ints, and lists of them, become int64. An attribute that is None is left out. A call
    gives one result, or with `outputs=n` a list of them.
    """

    def __init__(self) -> None:
        self._wires: dict[Value, Wire | None] = {}
        self._shared: dict[object, Wire] = {}
        self._stem = ""

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not onnx.defs.has(op_type, OPSET):
            raise AttributeError(f"ONNX has no op {brief(op_type)} in opset {OPSET}")
        return functools.partial(self._write, op_type)

    def _write(
        self, op_type: str, /, *inputs: Any, outputs: int | None = None, **attrs: Any
    ) -> Any:
        protos = [_attribute(op_type, k, value) for k, value in attrs.items() if value is not None]
        wires = self._add(op_type, "", inputs, 1 if outputs is None else outputs, protos)
        return wires[0] if outputs is None else wires

    def _add(
        self,
        op_type: str,
        domain: str,
        inputs: Iterable[Any],
        count: int,
        attributes: Iterable[AttributeProto] = (),
        metadata: Mapping[str, str] | None = None,
    ) -> list[Wire]:
        proto = NodeProto(name=f"{self._stem}/{op_type}", op_type=op_type, attribute=attributes)
        if domain:
            proto.domain = domain
        for key, note in (metadata or {}).items():
            proto.metadata_props.add(key=key, value=note)
        return Draft(proto, [None if x is None else self._wire(x) for x in inputs], count).outputs

    def _wire(self, item: Any) -> Wire:
        if isinstance(item, Wire):
            return item
        if isinstance(item, Value):
            wire = self._wires[item]
            if wire is None:
                raise FormatError(f"{item!r}, of {item.node.op.name}, has no counterpart in ONNX")
            return wire
        array = np.asarray(item)
        if isinstance(item, list | tuple | range) and not array.size:
            array = array.astype(np.int64)
        return self._constant(f"{self._stem}/constant", array)

    def _constant(self, stem: str, array: Array) -> Wire:
        """A weight that many nodes use is written once."""
        return self._shared.setdefault(tensors.identity(array), Wire(stem, data=array))

    def _finish(self, inputs: Mapping[str, Wire], outputs: Mapping[str, Any]) -> Body:
        """Name every value, and give just what the outputs need."""
        for name, wire in inputs.items():
            wire.name = name
        results = []
        for name, item in outputs.items():
            wire, self._stem = self._wire(item), name
            if wire.name != name and (wire.name is not None or wire.source is None):
                wire = self._write("Identity", wire)
            wire.name = name
            results.append(wire)
        drafts = in_order(_sources(results), lambda draft: _sources(draft.inputs))
        value_names, node_names, body = Names([*inputs, *outputs]), Names([]), Body([], [], {})
        for draft in drafts:
            for wire in filter(None, [*draft.inputs, *draft.outputs]):
                if wire.name is None:
                    wire.name = value_names.fresh(shorten(wire.stem, 300))
                    if wire.data is not None:
                        body.constants.append(tensors.write_tensor(wire.data, wire.name))
                    elif wire.hint is not None:
                        body.hints[wire.name] = wire.hint
            draft.proto.name = node_names.fresh(draft.proto.name)
            draft.proto.input.extend(wire.name if wire else "" for wire in draft.inputs)
            draft.proto.output.extend(wire.name for wire in draft.outputs)
            body.nodes.append(draft.proto)
        return body


def _sources(wires: Iterable[Wire | None]) -> list[Draft]:
    return [wire.source for wire in wires if wire and wire.source]


def _attribute(op_type: str, name: str, value: Any) -> AttributeProto:
    declared = onnx.defs.get_schema(op_type, OPSET).attributes
    if name not in declared:
        raise FormatError(f"ONNX's {op_type} has no attribute {brief(name)}")
    kind = declared[name].type
    if isinstance(value, DType):
        value = tensors.write_dtype(value)
    elif isinstance(value, np.ndarray) and kind.name == "TENSOR":
        value = tensors.write_tensor(value)
    elif kind.name in ("INT", "FLOAT"):
        value = int(value) if kind.name == "INT" else float(value)
    return helper.make_attribute(name, value, attr_type=kind.value)
