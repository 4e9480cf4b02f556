"""Running totals along an axis, and totals by segment."""

from typing import Any

import opforge as of
from opforge_ops.complex_numbers import conj
from opforge_ops.library import NUMBERS, declare, ops
from opforge_ops.shape_rules import Constant, not_negative
from opforge_ops.sizes import as_int32, shaped_like


def _scan_shape(x: of.Shape, axis: of.Shape, *, axis_value: Constant) -> of.Shape:
    if x.rank is not None and axis_value is not None:
        x.axis(int(axis_value))
    return x


def _scan(name: str) -> of.Op:
    return (
        declare(name)
        .attr("exclusive: bool = false")
        .attr("reverse: bool = false")
        .attr(f"T: {{{NUMBERS}}}")
        .attr("Tidx: {int32, int64} = int32")
        .input("x: T")
        .input("axis: Tidx[]")
        .output("out: T")
        .shape_fn(_scan_shape)
        .sample([[1, 5, 3], [4, 2, 6]], 0)
        .sample([[1, 0, 3], [0, 2, 0]], -1, exclusive=True, reverse=True)
        .sample([[], []], 1, exclusive=True)
    )


Cumsum = (
    _scan("Cumsum")
    .saves("axis")
    .linear("x")
    .doc("""The running sum along an axis.

    With `exclusive`, each sum stops short of its own element. With `reverse`, they run from
    the end.

    >>> of.ops.cumsum([1, 2, 3], 0, exclusive=True)
    Tensor([0, 1, 3], dtype=int32)
    """)
)

Cumprod = (
    _scan("Cumprod")
    .saves("x", "axis", "out")
    .doc("""The running product along an axis, with the options of Cumsum.

    >>> of.ops.cumprod([2, 3, 4], 0, reverse=True)
    Tensor([24, 12,  4], dtype=int32)
    """)
)


@Cumsum.gradient
def _cumsum_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None]:
    return _sum_backward(ctx, dy), None


@Cumprod.gradient
def _cumprod_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None]:
    """Divide an element out of the products that it is in. A zero is left out of them instead.

    The gradient at a second zero is 0, but second derivatives need to see why.
    """
    x, axis = conj(ctx.inputs[0]), ctx.inputs[1]
    exclusive, reverse = ctx.attrs["exclusive"], ctx.attrs["reverse"]
    is_zero = ops.equal(x, 0)
    zeros_so_far = ops.cumsum(ops.cast(is_zero, "int32"), axis, reverse=reverse)
    dx = _sum_backward(ctx, ops.mul(dy, conj(*ctx.outputs)))
    dx = ops.real_div(dx, ops.select_v2(is_zero, 1, x))
    for count in (1, 2):
        is_this_zero = ops.logical_and(is_zero, ops.equal(zeros_so_far, count))
        without_it = ops.cumprod(ops.select_v2(is_this_zero, 1, x), axis, exclusive, reverse)
        dx = ops.select_v2(is_this_zero, _sum_backward(ctx, ops.mul(dy, without_it)), dx)
    return dx, None


def _sum_backward(ctx: of.GradientContext, terms: Any) -> Any:
    """For each element, the sum of `terms` over the outputs that it goes into."""
    return ops.cumsum(terms, ctx.inputs[1], ctx.attrs["exclusive"], not ctx.attrs["reverse"])


def _segments_shape(
    data: of.Shape, segment_ids: of.Shape, num_segments: of.Shape, *, num_segments_value: Constant
) -> of.Shape:
    count = None if num_segments_value is None else not_negative("num_segments", num_segments_value)
    if segment_ids.rank is None:
        return segment_ids
    if not data[: segment_ids.rank].is_compatible_with(segment_ids):
        raise ValueError(f"data's shape {data} must start with segment_ids' shape {segment_ids}")
    return of.Shape([count]) + data[segment_ids.rank :]


def _by_segment(name: str, index_types: str) -> of.Op:
    return (
        declare(name)
        .attr(f"T: {{{NUMBERS}}}")
        .attr(f"Tindices: {{{index_types}}}")
        .attr("Tnumsegments: {int32, int64} = int32")
        .input("data: T")
        .input("segment_ids: Tindices")
        .input("num_segments: Tnumsegments[]")
        .output("output: T")
        .shape_fn(_segments_shape)
        .sample([[1, 2], [3, 4], [5, 6]], [2, -1, 2], 3)
        .sample([[1, 2], [3, 4]], [[0, 1], [1, 1]], 2)
        .sample([], [], 2)
    )


UnsortedSegmentSum = (
    _by_segment("UnsortedSegmentSum", "int16, int32, int64")
    .saves("segment_ids")
    .linear("data")
    .doc("""Sums the parts of `data` by their id: `output[i]` is `data[segment_ids == i].sum(0)`.

    The shape of `data` starts with that of `segment_ids`. A part with a negative id is dropped.

    >>> of.ops.unsorted_segment_sum([1, 2, 3, 4], [2, 0, 2, -1], 3)
    Tensor([2, 0, 4], dtype=int32)
    """)
)

UnsortedSegmentProd = (
    _by_segment("UnsortedSegmentProd", "int32, int64")
    .saves("data", "segment_ids", "num_segments")
    .sample([0, 2, 0, 3, 0, 4], [0, 0, 1, 1, 1, -1], 2)
    .doc("""Multiplies the parts of `data` by their id, as UnsortedSegmentSum adds them.

    >>> of.ops.unsorted_segment_prod([5, 2, 3, 4], [2, 0, 2, -1], 3)
    Tensor([ 2,  1, 15], dtype=int32)
    """)
)


@UnsortedSegmentSum.gradient
def _segment_sum_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None, None]:
    return _for_each_part(ctx, dy), None, None


@UnsortedSegmentProd.gradient
def _segment_prod_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None, None]:
    """The product of the others: those that are not zero, times those that are.

    The second factor is 1 or 0. But second derivatives need it as the other zero, if there is one.
    """
    data, ids, count = ctx.inputs
    x = conj(data)

    def sum_of_others(terms: Any) -> Any:
        return ops.sub(_for_each_part(ctx, ops.unsorted_segment_sum(terms, ids, count)), terms)

    is_zero = ops.equal(x, 0)
    factors = ops.select_v2(is_zero, 1, x)
    whole = ops.mul(dy, ops.unsorted_segment_prod(factors, ids, count))
    zero_count = sum_of_others(ops.cast(is_zero, "int32"))
    lone_zero = ops.select_v2(
        ops.equal(zero_count, 1), sum_of_others(ops.select_v2(is_zero, x, 0)), 0
    )
    zeros = ops.select_v2(ops.equal(zero_count, 0), 1, lone_zero)
    return ops.mul(ops.real_div(_for_each_part(ctx, whole), factors), zeros), None, None


def _for_each_part(ctx: of.GradientContext, totals: Any) -> Any:
    """The row of `totals` for each part's segment."""
    data, ids, _ = ctx.inputs
    # Dropped parts read an added first row of zeros, which is the sum of no rows.
    zeros = ops.sum(ops.strided_slice(totals, [0], [0], [1]), 0, keep_dims=True)
    rows = ops.add_v2(as_int32(ops.maximum(ids, -1)), 1)
    return shaped_like(ops.gather_v2(ops.concat_v2([zeros, totals], 0), rows, 0), data)
