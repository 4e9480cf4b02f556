"""Ops that pick elements by position."""

from typing import Any

import opforge as of
from opforge_ops.library import NUMBERS, declare, ops
from opforge_ops.shape_rules import Constant, distinct_axes, of_rank, one_per_axis
from opforge_ops.sizes import add_back, as_int32, from_start, positions, shaped_like, sizes


def _slice_length(axis: int, total: int | None, start: int | None, size: int | None) -> int | None:
    if (start or 0) < 0:
        raise ValueError(f"begin[{axis}] is {start}, but must be >= 0")
    if (size or 0) < -1:
        raise ValueError(f"size[{axis}] is {size}, but must be >= -1")
    reach = (start or 0) + max(size or 0, 0)
    if total is not None and reach > total:
        raise ValueError(f"the slice reaches {reach} along axis {axis}, which has size {total}")
    if size != -1:
        return size
    return None if total is None or start is None else total - start


def _slice_shape(
    input: of.Shape, begin: of.Shape, size: of.Shape, *, begin_value: Constant, size_value: Constant
) -> of.Shape:
    input = one_per_axis(input, begin=begin[0], size=size[0])
    if input.rank is None:
        return input
    starts = of_rank(input.rank) if begin_value is None else begin_value.tolist()
    lengths = of_rank(input.rank) if size_value is None else size_value.tolist()
    return of.Shape(map(_slice_length, range(input.rank), input, starts, lengths))


Slice = (
    declare("Slice")
    .attr("T: type")
    .attr("Index: {int32, int64}")
    .input("input: T")
    .input("begin: Index[rank]")
    .input("size: Index[rank]")
    .output("output: T")
    .shape_fn(_slice_shape)
    .saves("begin")
    .linear("input")
    .sample([[1, 2, 3], [4, 5, 6]], [0, 1], [1, -1])
    .sample([1, 2], [2], [0])
    .doc("""The box of the given `size` that starts at `begin`. A size of -1 runs to the end.

    The box must lie within the input.

    >>> of.ops.slice([[1, 2, 3], [4, 5, 6]], [1, 1], [1, -1])
    Tensor([[5, 6]], dtype=int32)
    """)
)


@Slice.gradient
def _slice_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None, None]:
    x, before = ctx.inputs[0], as_int32(ctx.inputs[1])
    after = ops.sub(ops.sub(sizes(x), before), sizes(dy))
    return shaped_like(ops.pad(dy, ops.pack([before, after], axis=1)), x), None, None


def _gather_shape(
    params: of.Shape, indices: of.Shape, axis: of.Shape, *, batch_dims: int, axis_value: Constant
) -> of.Shape:
    if params.rank == 0:
        raise ValueError("params is a scalar, so it has no axis to gather along")
    if indices.rank is not None and abs(batch_dims) > indices.rank:
        raise ValueError(f"batch_dims is {batch_dims}, but indices has shape {indices}")
    if params.rank is None or indices.rank is None:
        return of.Shape(None)
    batch, picks = indices[:batch_dims], indices[batch_dims:]
    if axis_value is None:
        return of_rank(params.rank - 1 + len(picks))
    along = params.axis(int(axis_value))
    if along < len(batch):
        raise ValueError(f"axis {along} is one of the {len(batch)} batch axes")
    if not batch.is_compatible_with(params[: len(batch)]):
        raise ValueError(f"params has shape {params}, but the batch of indices is {batch}")
    batch = batch.merge(params[: len(batch)])
    return batch + params[len(batch) : along] + picks + params[along + 1 :]


GatherV2 = (
    declare("GatherV2")
    .attr("batch_dims: int = 0")
    .attr("Tparams: type")
    .attr("Tindices: {int16, int32, int64}")
    .attr("Taxis: {int32, int64}")
    .input("params: Tparams")
    .input("indices: Tindices")
    .input("axis: Taxis[]")
    .output("output: Tparams")
    .shape_fn(_gather_shape)
    .saves("indices", "axis")
    .linear("params")
    .sample([[1, 2], [3, 4], [5, 6]], [[2, 0], [2, 1]], 0)
    .sample([[1, 2, 3], [4, 5, 6]], [[2], [0]], -1, batch_dims=1)
    .sample([1, 2], [], 0)
    .doc("""The slices of `params` at `indices` along an axis, which the axes of `indices` replace.

    The first `batch_dims` axes of both are shared: each item of the batch has indices of its own.
    An index must be in range, and does not count from the end.

    >>> of.ops.gather_v2([10, 20, 30], [2, 0, 2], 0)
    Tensor([30, 10, 30], dtype=int32)
    """)
)


@GatherV2.gradient
def _gather_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None, None]:
    params, indices, axis = ctx.inputs
    axis = from_start(axis, params)
    # A row is all that follows the axis. Numbering rows, not elements, keeps the indices few.
    rows = ops.slice(sizes(params), [0], ops.add_v2(axis, [1]))
    if of.constant_value(axis) == 0:
        return add_back(dy, indices, rows, params), None, None
    origins = ops.gather_v2(positions(rows), indices, axis, ctx.attrs["batch_dims"])
    return add_back(dy, origins, rows, params), None, None


def _reverse_shape(tensor: of.Shape, axis: of.Shape, *, axis_value: Constant) -> of.Shape:
    if tensor.rank is not None and axis_value is not None:
        distinct_axes(tensor, axis_value)
    return tensor


ReverseV2 = (
    declare("ReverseV2")
    .attr("Tidx: {int32, int64} = int32")
    .attr(f"T: {{{NUMBERS}, bool, string}}")
    .input("tensor: T")
    .input("axis: Tidx[_]")
    .output("output: T")
    .shape_fn(_reverse_shape)
    .saves("axis")
    .linear("tensor")
    .sample([[1, 2, 3], [4, 5, 6]], [-1])
    .sample([[], []], [0, 1])
    .doc("""Reverses the order of the elements along each axis in a list.

    >>> of.ops.reverse_v2([[1, 2, 3]], [-1])
    Tensor([[3, 2, 1]], dtype=int32)
    """)
)


@ReverseV2.gradient
def _reverse_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None]:
    return ops.reverse_v2(dy, ctx.inputs[1]), None
