"""Collects the ONNX nodes that exporters write."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, helper

from opforge.data.arrays import Array
from opforge.data.dtypes import DType, as_dtype
from opforge.errors import FormatError
from opforge.formats.onnx import tensors
from opforge.formats.onnx.drafts import Block, Body, Draft, Namer, ValueType, Wire, sources
from opforge.formats.onnx.model import MAX_NESTING
from opforge.formats.ordering import in_order
from opforge.functions.function import Function
from opforge.graph.node import Value
from opforge.support.messages import brief

OPSET = 21
IR_VERSION = 10


class Writer:
    """Has a method for each of ONNX's ops in opset 21, such as `onnx.Softmax(x, axis=-1)`.

    An input is a graph value, the result of another call, an array, or None to leave it out.
    Python's ints, and lists of them, become int64. An attribute that is None is left out. A call
    gives one result, or with `outputs=n` a list of them.
    """

    def __init__(self, inline: Callable[..., list[Any]] | None = None, nesting: int = 0) -> None:
        self._inline, self._nesting = inline, nesting
        self._checks: list[Wire] = []
        """Those of the graph that is being written. Each is an int64 zero, or else fails."""
        self._block: Block | None = None
        self._wires: dict[Value, Wire | None] = {}
        self._shared: dict[object, Wire] = {}
        self._stem = ""

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not onnx.defs.has(op_type, OPSET):
            raise AttributeError(f"ONNX has no op {brief(op_type)} in opset {OPSET}")
        return functools.partial(self._write, op_type)

    def inline(self, function: Function, *inputs: Any) -> list[Any]:
        """Write the nodes of a traced function, and give a result for each of its outputs."""
        assert self._inline
        return self._inline(self, function, inputs)

    def require(self, condition: Any) -> None:
        """Make the run fail unless a bool scalar is true. Each output of the model waits for it."""
        is_false = self.Cast(self.Not(self.Reshape(condition, [])), to=as_dtype("int64"))
        # ONNX has no op for this, but an index that is out of range is an error.
        check = self.Gather([0], is_false)
        check.stem = check.source.proto.name = f"{self._stem}/check_failed"
        self._checks.append(check)

    def graph(
        self,
        write: Callable[..., Sequence[Any]],
        inputs: Sequence[ValueType],
        outputs: Sequence[ValueType],
    ) -> Block:
        """An attribute that is a graph, such as a Loop's body, made of the calls in `write`.

        That takes the graph's inputs and returns its outputs, and may use any earlier result.
        `inputs` and `outputs` have a `(dtype, shape)` for each, or None to leave it to ONNX.
        """
        if self._nesting == MAX_NESTING:
            raise NotImplementedError(f"a branch or loop that is nested over {MAX_NESTING} deep")
        outer, block = (self._block, self._checks, self._nesting), Block(self._stem, inputs)
        self._block, self._checks, self._nesting = block, [], self._nesting + 1
        try:
            # ONNX wants a node of the graph's own for each output.
            results = [self._write("Identity", result) for result in write(*block.inputs)]
            block.verdict, block.has_checks = self.Identity(self._verdict()), bool(self._checks)
        finally:
            self._block, self._checks, self._nesting = outer
        block.close(dict(zip(results, outputs, strict=True)))
        return block

    def _write(
        self, op_type: str, /, *inputs: Any, outputs: int | None = None, **attrs: Any
    ) -> Any:
        blocks = {name: attrs.pop(name) for name in [*attrs] if isinstance(attrs[name], Block)}
        protos = [_attribute(op_type, k, value) for k, value in attrs.items() if value is not None]
        count = 1 if outputs is None else outputs
        has_checks = any(block.has_checks for block in blocks.values())
        wires = self._add(op_type, "", inputs, count + has_checks, protos)
        for draft in sources(wires[:1]):
            draft.blocks = blocks
        if has_checks:  # an If gives one verdict, and a loop one for each step
            for block in blocks.values():
                assert block.verdict
                block.close({**block.outputs, block.verdict: ("int64", [])})
            self._checks.append(self.ReduceSum(wires[-1], keepdims=0))
        return wires[0] if outputs is None else wires[:count]

    def _verdict(self) -> Any:
        """A zero that cannot be computed without running every check so far."""
        return functools.reduce(self.Add, self._checks) if self._checks else 0

    def _after_checks(self, outputs: Mapping[str, Any], inputs: Container[str]) -> dict[str, Any]:
        """The same values, made to depend on the checks, since ONNX runs only what is needed."""
        results = dict(outputs)
        if self._checks:
            computed, verdict = [name for name in outputs if name not in inputs], self._verdict()
            if not computed:
                raise FormatError(
                    "its checks need an output that is not an input, to wait for them"
                )
            for name in computed:
                self._stem = name
                results[name] = self.Gather(self.Unsqueeze(outputs[name], [0]), verdict)
        return results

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
        wires = [None if x is None else self._wire(x) for x in inputs]
        return Draft(proto, wires, count, self._block).outputs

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
        return Namer([*inputs, *outputs]).body(in_order(sources(results), Draft.needs))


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
