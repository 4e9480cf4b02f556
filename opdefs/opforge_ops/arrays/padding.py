"""Ops that add a border to each axis."""

from typing import Any

import opforge as of
from opforge_ops.library import declare, ops
from opforge_ops.shape_rules import Constant, not_negative, of_rank, one_per_axis
from opforge_ops.sizes import add_back, as_int32, positions, shaped_like, sizes, sum_all


def _padded_shape(input: of.Shape, paddings: of.Shape, *, paddings_value: Constant) -> of.Shape:
    input = one_per_axis(input, paddings=paddings[0])
    if paddings_value is None:
        return of_rank(input.rank)
    borders = zip(input, not_negative("paddings", paddings_value), strict=True)
    return of.Shape(None if size is None else size + sum(border) for size, border in borders)


def _pad_v2_shape(
    input: of.Shape, paddings: of.Shape, constant_values: of.Shape, *, paddings_value: Constant
) -> of.Shape:
    return _padded_shape(input, paddings, paddings_value=paddings_value)


def _mirrored_shape(
    input: of.Shape, paddings: of.Shape, *, mode: str, paddings_value: Constant
) -> of.Shape:
    padded = _padded_shape(input, paddings, paddings_value=paddings_value)
    for axis, border in enumerate([] if paddings_value is None else paddings_value.tolist()):
        size, needed = input[axis], max(border) + (mode == "REFLECT")
        if size is not None and size < needed and any(border):
            raise ValueError(
                f"{mode} paddings of {border} need a size of {needed}, but axis {axis} has {size}"
            )
    return padded


def _padding(name: str) -> of.Op:
    return (
        declare(name)
        .attr("T: type")
        .attr("Tpaddings: {int32, int64} = int32")
        .input("input: T")
        .input("paddings: Tpaddings[_, 2]")
        .output("output: T")
    )


Pad = (
    _padding("Pad")
    .shape_fn(_padded_shape)
    .saves("paddings")
    .linear("input")
    .sample([[1, 2], [3, 4]], [[1, 0], [1, 2]])
    .sample([], [[1, 1]])
    .doc("""Adds zeros along each axis `i`: `paddings[i, 0]` before, and `paddings[i, 1]` after.

    >>> of.ops.pad([1, 2], [[1, 2]])
    Tensor([0, 1, 2, 0, 0], dtype=int32)
    """)
)

PadV2 = (
    _padding("PadV2")
    .input("constant_values: T[]")
    .shape_fn(_pad_v2_shape)
    .saves("paddings")
    .sample([[1, 2], [3, 4]], [[1, 0], [1, 2]], 9)
    .sample([], [[1, 1]], 9)
    .doc("""Pad, with a given value in the place of zero.

    >>> of.ops.pad_v2([1, 2], [[1, 2]], 9)
    Tensor([9, 1, 2, 9, 9], dtype=int32)
    """)
)

MirrorPad = (
    _padding("MirrorPad")
    .attr("mode: {'REFLECT', 'SYMMETRIC'}")
    .shape_fn(_mirrored_shape)
    .saves("paddings")
    .linear("input")
    .sample([[1, 2, 3], [4, 5, 6]], [[1, 0], [2, 1]], mode="REFLECT")
    .sample([[], []], [[2, 1], [0, 0]], mode="SYMMETRIC")
    .doc("""Pad, with mirror images of the input. SYMMETRIC repeats the edge; REFLECT does not.

    A border may be no longer than what there is to mirror.

    >>> of.ops.mirror_pad([1, 2, 3], [[2, 1]], mode="REFLECT")
    Tensor([3, 2, 1, 2, 3, 2], dtype=int32)
    """)
)


@Pad.gradient
def _pad_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None]:
    x, paddings = ctx.inputs
    return _interior(dy, x, paddings), None


@PadV2.gradient
def _pad_v2_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None, Any]:
    x, paddings, _ = ctx.inputs
    d_constant = None
    if ctx.needs_gradient[2]:
        is_border = ops.pad_v2(ops.fill(sizes(x), False), paddings, True)
        d_constant = sum_all(ops.select_v2(is_border, dy, 0))
    return _interior(dy, x, paddings), None, d_constant


@MirrorPad.gradient
def _mirror_pad_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None]:
    x, paddings = ctx.inputs
    shape = sizes(x)
    origins = ops.mirror_pad(positions(shape), paddings, ctx.attrs["mode"])
    return add_back(dy, origins, shape, x), None


def _interior(padded: Any, x: Any, paddings: Any) -> Any:
    before = ops.gather_v2(as_int32(paddings), 0, 1)
    return shaped_like(ops.slice(padded, before, sizes(x)), x)
