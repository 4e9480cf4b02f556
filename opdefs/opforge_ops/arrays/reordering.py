"""Ops that move elements along an axis, and the one that drops those that repeat."""

from typing import Any

import opforge as of
from opforge_ops.library import declare, ops
from opforge_ops.shape_rules import Constant, item_count
from opforge_ops.sizes import as_int32, positions, shaped_like, sizes


def _roll_shape(
    input: of.Shape, shift: of.Shape, axis: of.Shape, *, shift_value: Constant, axis_value: Constant
) -> of.Shape:
    """It names `shift_value` so that a traced kernel gets that as numbers."""
    if input.rank == 0:
        raise ValueError("input is a scalar, so it has no axis to roll")
    if not shift.is_compatible_with(axis):
        raise ValueError(f"shift has shape {shift}, but axis has shape {axis}")
    item_count("shift", shift.merge(axis))
    if input.rank is not None and axis_value is not None:
        input.reduce(axis_value.flat)
    return input


Roll = (
    declare("Roll")
    .attr("T: type")
    .attr("Tshift: {int32, int64}")
    .attr("Taxis: {int32, int64}")
    .input("input: T")
    .input("shift: Tshift")
    .input("axis: Taxis")
    .output("output: T")
    .shape_fn(_roll_shape)
    .saves("shift", "axis")
    .linear("input")
    .sample([[1, 2, 3], [4, 5, 6]], 1, -1)
    .sample([[1, 2, 3], [4, 5, 6]], [-4, 3, 2], [1, 0, 1])
    .sample([], 1, 0)
    .doc("""Moves the elements `shift` places along `axis`, and those that pass its end go round.

    Both may be lists. The shifts of an axis that comes twice add up.

    >>> of.ops.roll([1, 2, 3, 4], 1, 0)
    Tensor([4, 1, 2, 3], dtype=int32)
    """)
)


@Roll.gradient
def _roll_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None, None]:
    _, shift, axis = ctx.inputs
    known = of.constant_value(shift)
    return ops.roll(dy, ops.neg(shift) if known is None else -known, axis), None, None


def _reverse_sequence_shape(
    input: of.Shape, seq_lengths: of.Shape, *, seq_dim: int, batch_dim: int
) -> of.Shape:
    if seq_dim == batch_dim or min(seq_dim, batch_dim) < 0:
        raise ValueError(
            f"seq_dim is {seq_dim} and batch_dim is {batch_dim}, "
            "but they must differ, and count from the start"
        )
    input.reduce([seq_dim, batch_dim])
    if not seq_lengths.is_compatible_with([input[batch_dim]]):
        raise ValueError(f"there are {seq_lengths[0]} lengths for a batch of {input[batch_dim]}")
    is_news = input[batch_dim] is None and seq_lengths[0] is not None
    return input.with_size(batch_dim, seq_lengths[0]) if is_news else input


ReverseSequence = (
    declare("ReverseSequence")
    .attr("seq_dim: int")
    .attr("batch_dim: int = 0")
    .attr("T: type")
    .attr("Tlen: {int32, int64} = int64")
    .input("input: T")
    .input("seq_lengths: Tlen[_]")
    .output("output: T")
    .shape_fn(_reverse_sequence_shape)
    .saves("seq_lengths")
    .linear("input")
    .sample([[1, 2, 3], [4, 5, 6]], [2, 3], seq_dim=1)
    .sample([[[1, 2]], [[3, 4]], [[5, 6]]], [0, 2], seq_dim=0, batch_dim=2)
    .sample([[], []], [0, 0], seq_dim=1)
    .doc("""Reverses the first `seq_lengths[i]` steps along `seq_dim`, for item `i` of the batch.

    >>> of.ops.reverse_sequence([[1, 2, 3, 4]], [3], seq_dim=1)
    Tensor([[3, 2, 1, 4]], dtype=int32)
    """)
)


@ReverseSequence.gradient
def _reverse_sequence_gradient(
    ctx: of.GradientContext, dy: Any, *, seq_dim: int, batch_dim: int
) -> tuple[Any, None]:
    return ops.reverse_sequence(dy, ctx.inputs[1], seq_dim, batch_dim), None


Unique = (
    declare("Unique")
    .attr("T: type")
    .attr("out_idx: {int32, int64} = int32")
    .input("x: T[n]")
    .output("y: T[_k]")
    .output("idx: out_idx[n]")
    .saves("idx")
    .doc("""The distinct elements in the order of their first coming, and where each of `x` went.

    So `y[idx]` is `x`. No NaN equals another. The gradient goes to the first of equal elements.

    >>> y, idx = of.ops.unique([7, 3, 7, 5])
    >>> y, idx
    (Tensor([7, 3, 5], dtype=int32), Tensor([0, 1, 0, 2], dtype=int32))
    """)
)


@Unique.gradient
def _unique_gradient(ctx: of.GradientContext, dy: Any, _: Any) -> Any:
    (x,), idx = ctx.inputs, as_int32(ctx.outputs[1])
    none_yet = ops.fill(sizes(dy), ops.size(idx))
    firsts = ops.tensor_scatter_min(none_yet, ops.expand_dims(idx, 1), positions(sizes(idx)))
    return shaped_like(ops.unsorted_segment_sum(dy, firsts, ops.size(idx)), x)
