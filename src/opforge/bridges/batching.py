"""Turns a map over a `.batched()` op into one call, with the mapped axis as part of `...`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opforge.core.call import BoundCall
from opforge.defs.arg_def import ArgDef
from opforge.defs.op_def import OpDef
from opforge.defs.patterns import BATCH


def batch_axes(arg: ArgDef, rank: int) -> range:
    """The axes that `...` stands for, in a tensor of this rank that fits the arg."""
    pattern = arg.pattern or ()
    if BATCH not in pattern:
        return range(0)
    start = pattern.index(BATCH)
    return range(start, start + rank - len(pattern) + 1)


def is_separable(op_def: OpDef) -> bool:
    """Whether one call does just what a call for each position along `...` would."""
    is_pure = not op_def.is_stateful and bool(op_def.outputs or op_def.has_refs)
    # A residual need not have `...`.
    return op_def.is_batched and is_pure and all(arg.has_batch for arg in op_def.results)


def maps_in_one_call(call: BoundCall, axes: Sequence[int | None]) -> bool:
    """`axes` has the mapped axis of each input, or None for one that is not mapped."""
    binding = call.binding
    pairs = zip(binding.inputs.slots, axes, strict=True)
    are_batched = all(arg.has_batch for (_, arg), axis in pairs if axis is not None)
    return are_batched and is_separable(binding.op_def) and not binding.ref_inputs


def element_dims(inputs: Sequence[Any], axes: Sequence[int | None]) -> list[tuple[Any, ...]]:
    """The shapes that the mapped function sees."""
    return [
        tuple(size for index, size in enumerate(tensor.shape) if index != axis)
        for tensor, axis in zip(inputs, axes, strict=True)
    ]


def fold(
    call: BoundCall,
    inputs: Sequence[Any],
    axes: Sequence[int | None],
    move_axis: Callable[[Any, int, int], Any],
) -> tuple[list[Any], list[int]]:
    """The inputs of the one call, and the axis of each output that is then the mapped one."""
    dims = element_dims(inputs, axes)
    call.output_shapes(dims)  # or the mapped axis could pass for one that is missing
    slots = call.binding.inputs.slots
    batches = [batch_axes(arg, len(shape)) for (_, arg), shape in zip(slots, dims, strict=True)]
    rank = max(map(len, batches))
    folded = list(inputs)
    for position, (axis, batch) in enumerate(zip(axes, batches, strict=True)):
        if axis is not None:
            # Batches line up from the right, so a short one is padded after the mapped axis.
            padding = (slice(None),) * (batch.start + 1) + (None,) * (rank - len(batch))
            folded[position] = move_axis(inputs[position], axis, batch.start)[padding]
    return folded, [batch_axes(arg, 0).start for _, arg in call.binding.outputs.slots]
