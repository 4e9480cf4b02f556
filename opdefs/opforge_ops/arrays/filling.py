"""Ops that make a tensor from a few scalars."""

import math
from typing import Any

import numpy as np

import opforge as of
from opforge_ops.library import FLOATS, NUMBERS, SIGNED, declare, ops
from opforge_ops.shape_rules import (
    Constant,
    insert_axis,
    item_count,
    not_negative,
    of_rank,
    require_one_item,
)
from opforge_ops.sizes import reshape_like, sum_all


def _fill_shape(dims: of.Shape, value: of.Shape, *, dims_value: Constant) -> of.Shape:
    require_one_item(value=value)
    unknown = of_rank(item_count("dims", dims))
    return unknown if dims_value is None else of.Shape(not_negative("dims", dims_value.ravel()))


Fill = (
    declare("Fill")
    .attr("T: type")
    .attr("index_type: {int32, int64} = int32")
    .input("dims: index_type")
    .input("value: T")
    .output("output: T")
    .shape_fn(_fill_shape)
    .saves()
    .linear("value")
    .sample([2, 3], 7)
    .sample([2, 0], 7)
    .sample([2], [7])
    .doc("""A tensor of shape `dims` with the scalar `value` everywhere.

    >>> of.ops.fill([3], 0.5)
    Tensor([0.5, 0.5, 0.5], dtype=float32)
    """)
)


@Fill.gradient
def _fill_gradient(ctx: of.GradientContext, dy: Any) -> tuple[None, Any]:
    value, total = ctx.inputs[1], sum_all(dy)
    return None, total if of.shape_of(value).rank == 0 else reshape_like(total, value)


ZerosLike = (
    declare("ZerosLike")
    .attr("T: type")
    .input("x: T[...]")
    .output("y: T[...]")
    .batched()
    .not_differentiable()
    .saves()
    .doc("""Zeros, or empty strings, with the shape and dtype of `x`.

    >>> of.ops.zeros_like([1.5, 2.5])
    Tensor([0., 0.], dtype=float32)
    """)
)

OnesLike = (
    declare("OnesLike")
    .attr(f"T: {{{NUMBERS}, bool}}")
    .input("x: T[...]")
    .output("y: T[...]")
    .batched()
    .not_differentiable()
    .saves()
    .doc("""Ones, with the shape and dtype of `x`.

    >>> of.ops.ones_like([4, 5])
    Tensor([1, 1], dtype=int32)
    """)
)

of.register_operator("zeros_like", ZerosLike)
of.register_operator("ones_like", OnesLike)


def range_length(start: Any, limit: Any, delta: Any) -> Any:
    is_whole = start.dtype.kind in "iu"
    start, limit, delta = [x.item() if is_whole else x.reshape(()) for x in (start, limit, delta)]
    if delta == 0:
        raise ValueError("delta must not be 0")
    if not (start <= limit if delta > 0 else start >= limit):
        raise ValueError(f"steps of {delta} do not lead from {start} to {limit}")
    if is_whole:
        return -((start - limit) // delta)
    with np.errstate(all="ignore"):  # in the inputs' dtype, to round as TensorFlow does
        steps = float((limit - start) / delta)
    if not math.isfinite(steps):
        raise ValueError(f"there are too many steps of {delta} from {start} to {limit}")
    return math.ceil(steps)


def _range_shape(
    start: of.Shape,
    limit: of.Shape,
    delta: of.Shape,
    *,
    start_value: Constant,
    limit_value: Constant,
    delta_value: Constant,
) -> of.Shape:
    require_one_item(start=start, limit=limit, delta=delta)
    if start_value is None or limit_value is None or delta_value is None:
        return of_rank(1)
    return of.Shape([range_length(start_value, limit_value, delta_value)])


Range = (
    declare("Range")
    .attr(f"Tidx: {{{FLOATS}, {SIGNED}, uint16, uint32, uint64}} = int32")
    .input("start: Tidx")
    .input("limit: Tidx")
    .input("delta: Tidx")
    .output("output: Tidx[_]")
    .shape_fn(_range_shape)
    .not_differentiable()
    .saves()
    .sample(1, 8, 3)
    .sample(2, 2, 1)
    .sample([1], [3], [1])
    .doc("""The numbers from `start` up to, and not including, `limit`, in steps of `delta`.

    >>> of.ops.range(5, 0, -2)
    Tensor([5, 3, 1], dtype=int32)
    """)
)


def _one_hot_shape(
    indices: of.Shape,
    depth: of.Shape,
    on_value: of.Shape,
    off_value: of.Shape,
    *,
    axis: int,
    depth_value: Constant,
) -> of.Shape:
    size = None if depth_value is None else not_negative("depth", depth_value)
    return insert_axis(indices, axis, size)


OneHot = (
    declare("OneHot")
    .attr("axis: int >= -1 = -1")
    .attr("T: type")
    .attr("TI: {uint8, int8, int32, int64} = int64")
    .input("indices: TI")
    .input("depth: int32[]")
    .input("on_value: T[]")
    .input("off_value: T[]")
    .output("output: T")
    .shape_fn(_one_hot_shape)
    .saves("indices", "depth")
    .sample([2, 0, 5], 3, 7, 1)
    .sample([[1], [0]], 2, 1, 0, axis=1)
    .sample([], 3, 1, 0)
    .doc("""Spreads each index along a new axis of size `depth`, with `on_value` at the index.

    All else is `off_value`, and so is the whole row of an index outside `[0, depth)`.

    >>> of.ops.one_hot(1, 3, 1.0, 0.0)
    Tensor([0., 1., 0.], dtype=float32)
    """)
)


@OneHot.gradient
def _one_hot_gradient(ctx: of.GradientContext, dy: Any) -> tuple[None, None, Any, Any]:
    indices, depth, _, _ = ctx.inputs
    is_on = ops.one_hot(indices, depth, True, False, axis=ctx.attrs["axis"])
    return None, None, sum_all(ops.select_v2(is_on, dy, 0)), sum_all(ops.select_v2(is_on, 0, dy))
