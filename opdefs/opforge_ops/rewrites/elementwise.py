"""Neighbouring elementwise nodes become one, which goes over the data only once."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import opforge as of
from opforge.optimiser import producer, readers, rewrite
from opforge_ops import fused
from opforge_ops.library import ops, registry
from opforge_ops.rewrites.operands import are_alike, is_fusable, number

_MAX_LINES = 32
_MAX_INPUTS = 8
_MIN_SIZE = 1024
"""With fewer elements, starting a program costs more than running its nodes one by one."""

_NAMED = [registry.get(name) for name in (*fused.UNARY, *fused.BINARY) if name in registry]
_OPS = *_NAMED, fused.Gelu, ops.add, ops.pow
_POWERS: dict[float | None, str] = {2: "Square", 3: "Cube"}


class _Line(NamedTuple):
    op: str
    operands: Sequence[of.Value | float]


@rewrite(*_OPS, stage="elementwise")
def fuse_chain(last: of.Node) -> Any:
    y = last.outputs[0]
    if not is_fusable(y) or (y.shape.size is not None and y.shape.size < _MIN_SIZE):
        return None
    lines = _gathered(last)
    return _program(lines) if len(lines) > 1 else None


def _line(node: of.Node) -> _Line | None:
    numbers = [number(node, position) for position in range(len(node.inputs))]
    operands = [x if n is None else n for x, n in zip(node.inputs, numbers, strict=True)]
    if node.op is ops.pow:
        power = _POWERS.get(numbers[1]) if numbers[0] is None else None
        return _Line(power, operands[:1]) if power else None
    if node.op is ops.leaky_relu:
        operands.append(node.attrs["alpha"])
    return _Line("AddV2" if node.op is ops.add else node.op.name, operands)


def _gathered(last: of.Node) -> dict[of.Value, _Line]:
    """By their results, the lines that lead only to `last`. Each comes after those that read it."""
    lines: dict[of.Value, _Line] = {}
    inputs: Counter[of.Value] = Counter()
    pending = [last]
    while pending and len(lines) < _MAX_LINES:
        node = pending.pop()
        if (line := _line(node)) is None:
            continue
        values = [operand for operand in line.operands if isinstance(operand, of.Value)]
        if len({*inputs, *values} - {*node.outputs}) > _MAX_INPUTS:
            continue
        lines[node.outputs[0]] = line
        del inputs[node.outputs[0]]
        for value in values:
            inputs[value] += 1
            # A smaller value stays outside, or it would be worked out again for each copy.
            if inputs[value] == readers(value) and are_alike(value, last.outputs[0]):
                pending += filter(None, [producer(value, *_OPS, shared=True)])
    return lines


def _program(lines: dict[of.Value, _Line]) -> Any:
    results = list(reversed(lines))
    operands = [operand for result in results for operand in lines[result].operands]
    inputs = list(dict.fromkeys(x for x in operands if isinstance(x, of.Value) and x not in lines))
    constants = [x for x in operands if isinstance(x, float)]
    places = {value: place for place, value in enumerate(inputs)}
    places |= {value: place for place, value in enumerate(results, len(inputs) + len(constants))}
    constant_places = iter(range(len(inputs), len(inputs) + len(constants)))
    program = []
    for result in results:
        op, read = lines[result]
        numbers = [next(constant_places) if isinstance(x, float) else places[x] for x in read]
        program.append(str(fused.Instruction(op, tuple(numbers))))
    return fused.Elementwise(inputs, program=program, constants=constants)
