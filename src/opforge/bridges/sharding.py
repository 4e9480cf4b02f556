"""How a call of a `.batched()` op, or of its derivative kernel, may be shared among devices."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

from opforge.bridges.batching import batch_axes, is_separable
from opforge.core import unsaved
from opforge.core.call import BoundCall
from opforge.core.derived_ops import Mode
from opforge.defs.arg_def import ArgDef
from opforge.defs.patterns import BATCH, plain_names_in


class Split(NamedTuple):
    """A call that is cut along one axis of `...`."""

    inputs: tuple[int | None, ...]
    """That axis in each input, or None if every device needs all of the input."""
    outputs: tuple[int | None, ...]
    """That axis in each output, or None if the output is the sum of what the devices find."""


def splits_of(call: BoundCall, dims: Sequence[tuple[Any, ...]]) -> list[Split]:
    """For inputs of these shapes. Any number of the splits may be made at once."""
    op, binding = call.op, call.binding
    declared = (op.parent or op).op_def
    may_mix = op.parent and declared.has_surrogate_gradient  # as clipping by the norm does
    if may_mix or declared.data_sizes or not is_separable(declared):
        return []
    args = _declared_args(call)
    if any(args[position][0].has_batch for position in binding.value_inputs):
        return []
    pairs = zip(args, dims, strict=True)
    batches = [batch_axes(arg, len(shape) - is_outline) for (arg, is_outline), shape in pairs]
    rank, splits = max(map(len, batches), default=0), []
    for index in range(-rank, 0):  # batches line up from the right
        inputs = tuple(_axis_at(index, *pair) for pair in zip(batches, dims, strict=True))
        is_race = any(inputs[position] is None for position in binding.ref_inputs)
        if any(axis is not None for axis in inputs) and not is_race:
            splits.append(Split(inputs, _output_axes(call, inputs, rank + index)))
    return splits


def alignments_of(call: BoundCall, dims: Sequence[tuple[Any, ...]]) -> list[Split]:
    """Each axis that the patterns carry from inputs to outputs, separable or not."""
    if call.op.parent:
        return splits_of(call, dims)
    args = [[arg for _, arg in row.slots] for row in (call.binding.inputs, call.binding.outputs)]
    batches = [batch_axes(arg, len(shape)) for arg, shape in zip(args[0], dims, strict=True)]
    rank = max(map(len, batches), default=0)
    found = [
        Split(
            tuple(_axis_at(index, *pair) for pair in zip(batches, dims, strict=True)),
            tuple(batch_axes(y, 0).start + rank + index if y.has_batch else None for y in args[1]),
        )
        for index in range(-rank, 0)
    ]
    for name in dict.fromkeys(plain_names_in(*(dim for y in args[1] for dim in y.pattern or ()))):
        if name != BATCH:
            inputs = tuple(map(_axis_named, args[0], map(len, batches), repeat(name)))
            found.append(Split(inputs, tuple(_axis_named(y, rank, name) for y in args[1])))
    return [split for split in found if any(axis is not None for axis in split.outputs)]


def _axis_named(arg: ArgDef, batch_rank: int, name: str) -> int | None:
    pattern = arg.pattern or ()
    if name not in pattern:
        return None
    position = pattern.index(name)
    return position + (batch_rank - 1) * (BATCH in pattern[:position])


def mapped_splits(
    call: BoundCall, dims: Sequence[tuple[Any, ...]], axes: Sequence[int | None]
) -> list[Split]:
    """For a map along these `axes` over calls on inputs of these shapes, with stacked outputs."""
    first = (0,) * call.binding.outputs.count

    def moved(found: Sequence[int | None], mapped: Sequence[int | None]) -> tuple[int | None, ...]:
        pairs = zip(found, mapped, strict=True)
        return tuple(i if i is None or axis is None or i < axis else i + 1 for i, axis in pairs)

    inner = [Split(moved(x.inputs, axes), moved(x.outputs, first)) for x in splits_of(call, dims)]
    return [Split(tuple(axes), first), *inner]


def _axis_at(index: int, batch: range, shape: tuple[Any, ...]) -> int | None:
    """None if the input is broadcast along it."""
    return batch[index] if -index <= len(batch) and shape[batch[index]] != 1 else None


def _declared_args(call: BoundCall) -> list[tuple[ArgDef, bool]]:
    """For each input, the arg that has its pattern, and whether it is only an outline of that."""
    slots, mode = call.binding.inputs.slots, Mode.of(call.op.name)
    if not (call.op.parent and mode):
        return [(arg, False) for _, arg in slots]
    parent = call.op.parent.op_def
    given, _ = mode.given_and_found(parent.inputs, parent.outputs)
    originals = [(x, not unsaved.is_saved(parent, x.name)) for x in parent.inputs + parent.results]
    originals += [(arg, False) for arg in given]
    by_name = {arg.name: x for arg, x in zip(call.op.op_def.inputs, originals, strict=True)}
    return [by_name[arg.name] for _, arg in slots]


def _output_axes(
    call: BoundCall, inputs: tuple[int | None, ...], index: int
) -> tuple[int | None, ...]:
    layout, parent = call.binding.outputs, call.op.parent
    if parent is None:
        return tuple(batch_axes(arg, 0).start + index for _, arg in layout.slots)
    if Mode.of(call.op.name) is Mode.FORWARD:
        skipped = call.binding.inputs.args[: len(parent.op_def.inputs)]
        inputs = inputs[sum(arg in skipped for _, arg in call.binding.inputs.slots) :]
    return inputs[: layout.count]  # a derivative is laid out as its value is
