"""Calls, branches and loops. ONNX's graphs read outer values by name, so few need passing."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops import control
from opforge_ops.onnx.exporters.lists import Collector, source_of
from opforge_ops.onnx.exporters.operands import cast

_FLAG = "bool", ()


@exporter(control.PartitionedCall)
@exporter(control.StatefulPartitionedCall)
def call(onnx: Writer, args: list[of.Value], *, f: of.Function) -> Any:
    return onnx.inline(f, *args)


@exporter(control.If)
@exporter(control.StatelessIf)
def if_(
    onnx: Writer,
    cond: of.Value,
    input: list[of.Value],
    *,
    then_branch: of.Function,
    else_branch: of.Function,
) -> Any:
    branches = _branch(onnx, then_branch, input), _branch(onnx, else_branch, input)
    return _either(onnx, _truth(onnx, cond, cond), *branches, len(then_branch.outputs))


@exporter(control.Case)
@exporter(control.StatelessCase)
def case(
    onnx: Writer, branch_index: of.Value, input: list[of.Value], *, branches: Sequence[of.Function]
) -> Any:
    """A search by halves, since ONNX's graphs cannot be nested deeply."""
    count = len(branches[0].outputs)
    index = onnx.Where(onnx.Less(branch_index, np.int32(0)), np.int32(len(branches)), branch_index)

    def among(start: int, stop: int) -> Any:
        if stop - start == 1:
            return _branch(onnx, branches[start], input)
        types = [_type(y) and (y.dtype, None) for y in branches[0].outputs]
        return onnx.graph(functools.partial(search, start, stop), [], types)

    def search(start: int, stop: int) -> Any:
        middle = (start + stop) // 2
        is_early = onnx.Less(index, np.int32(middle))
        return _either(onnx, is_early, among(start, middle), among(middle, stop), count)

    return search(0, len(branches)) if branches[1:] else onnx.inline(branches[0], *input)


@exporter(control.While)
@exporter(control.StatelessWhile)
def while_(onnx: Writer, input: list[of.Value], *, cond: of.Function, body: of.Function) -> Any:
    """A Loop tests its condition at the end of a step, so it is written there and before."""
    found = {i: Collector.find(i, x, cond, body) for i, x in enumerate(input)}
    collectors = {i: collector for i, collector in found.items() if collector}
    changed = (i for i, y in enumerate(body.outputs) if source_of(y) is not body.inputs[i])
    carried = [i for i in changed if i not in collectors]
    wanted = [
        *(body.outputs[i] for i in carried),
        *(y for c in collectors.values() for y in c.parts),
    ]
    step = of.Function(body.name, body.graph, body.inputs, wanted, body.effects)

    def row(states: Sequence[Any]) -> list[Any]:
        given = dict.fromkeys(collectors) | dict(zip(carried, states, strict=False))
        return [given.get(i, x) for i, x in enumerate(input)]

    def holds(states: Sequence[Any]) -> Any:
        return _truth(onnx, *onnx.inline(cond, *row(states)), *cond.outputs)

    def write_step(index: Any, go: Any, *states: Any) -> list[Any]:
        results = onnx.inline(step, *row(states))
        return [holds(results), *results]

    types = [_type(body.inputs[i]) for i in carried]
    outputs = [_FLAG, *types, *map(_type, wanted[len(carried) :])]
    graph = onnx.graph(write_step, [("int64", []), _FLAG, *types], outputs)
    initial = [input[i] for i in carried]
    results = onnx.Loop(None, holds(initial), *initial, body=graph, outputs=len(wanted))
    last, stacks = row(results), iter(results[len(carried) :])
    for i, collector in collectors.items():
        last[i] = collector.rows(onnx, next(stacks), next(stacks))
    return last


def _branch(onnx: Writer, function: of.Function, args: Sequence[of.Value]) -> Any:
    return onnx.graph(lambda: onnx.inline(function, *args), [], list(map(_type, function.outputs)))


def _either(onnx: Writer, flag: Any, if_true: Any, if_false: Any, count: int) -> Any:
    return onnx.If(flag, then_branch=if_true, else_branch=if_false, outputs=count)


def _type(x: of.Value) -> Any:
    """Without names, since a size may differ from one step or call to the next."""
    return None if x.dtype.kind == "opaque" else (x.dtype, x.shape.dims)


def _truth(onnx: Writer, flag: Any, like: of.Value) -> Any:
    if (
        like.shape.rank
        or like.dtype == "string"
        or (like.shape.rank is None and like.dtype != "bool")
    ):
        raise NotImplementedError(f"a condition that is {like.dtype}{like.shape}")
    return cast(onnx, flag, like.dtype, "bool")
