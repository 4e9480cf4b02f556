"""Ops that repeat a tensor, and the sum that undoes broadcasting."""

from typing import Any

import opforge as of
from opforge_ops.library import declare, ops
from opforge_ops.shape_rules import Constant, not_negative, of_rank, one_per_axis, product
from opforge_ops.sizes import as_int32, rank, reshape_like, shaped_like, sizes, sum_all


def _broadcast_to_shape(input: of.Shape, shape: of.Shape, *, shape_value: Constant) -> of.Shape:
    target = of_rank(shape[0])
    if shape_value is not None:
        target = of.Shape(not_negative("shape", shape_value))
    if input.rank is None or target.rank is None:
        return target
    added = [None] * (target.rank - input.rank)
    fixed = of.Shape([*added, *(None if size == 1 else size for size in input)])
    if not fixed.is_compatible_with(target):
        raise ValueError(f"shape {input} does not broadcast to {target}")
    return fixed.merge(target)


BroadcastTo = (
    declare("BroadcastTo")
    .attr("T: type")
    .attr("Tidx: {int32, int64} = int32")
    .input("input: T")
    .input("shape: Tidx[_]")
    .output("output: T")
    .shape_fn(_broadcast_to_shape)
    .saves()
    .linear("input")
    .sample([[1], [2]], [2, 2, 3])
    .sample([1], [2, 0])
    .doc("""Adds leading axes, and stretches those of size 1, to reach `shape`.

    >>> of.ops.broadcast_to([7], [1, 3])
    Tensor([[7, 7, 7]], dtype=int32)
    """)
)


@BroadcastTo.gradient
def _broadcast_to_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None]:
    return sum_like(dy, ctx.inputs[0]), None


BroadcastArgs = (
    declare("BroadcastArgs")
    .attr("T: {int32, int64} = int32")
    .input("s0: T[m]")
    .input("s1: T[n]")
    .output("r0: T[max(m, n)]")
    .not_differentiable()
    .saves()
    .sample([2, 1], [4, 1, 3])
    .sample([0, 1], [1])
    .sample([], [])
    .doc("""The shape that two shapes broadcast to.

    >>> of.ops.broadcast_args([2, 1], [4, 1, 3])
    Tensor([4, 2, 3], dtype=int32)
    """)
)

BroadcastGradientArgs = (
    declare("BroadcastGradientArgs")
    .attr("T: {int32, int64} = int32")
    .input("s0: T[_]")
    .input("s1: T[_]")
    .output("r0: T[_]")
    .output("r1: T[_]")
    .not_differentiable()
    .saves()
    .sample([2, 1], [4, 2, 3])
    .sample([], [])
    .doc("""For two shapes that broadcast, the axes of the result where each is absent or 1.

    Summing over them undoes the broadcast. Equal shapes give no axes.

    >>> of.ops.broadcast_gradient_args([2, 1], [4, 2, 3]).r0
    Tensor([0, 2], dtype=int32)
    """)
)


def sum_like(value: Any, like: Any) -> Any:
    """Sum `value` down to the shape of `like`, which broadcasts to the shape of `value`."""
    shape, target = of.shape_of(value), of.shape_of(like)
    if value is like or (shape == target and target.is_known):
        return value
    if shape.rank is None or target.rank is None:
        return sum_all(value) if target.rank == 0 else _sum_like_at_run_time(value, like)
    added = shape.rank - target.rank
    pairs = enumerate(zip(shape[added:].named_dims or (), target.named_dims or (), strict=True))
    doubtful = [
        axis
        for axis, (size, wanted) in pairs
        if size != 1 and not (isinstance(size, str) and size == wanted)
    ]
    if any(target[axis] is None for axis in doubtful):
        return _sum_like_at_run_time(value, like)
    if added:
        value = ops.sum(value, list(range(added)))
    if stretched := [axis for axis in doubtful if target[axis] == 1]:
        value = ops.sum(value, stretched, keep_dims=True)
    return shaped_like(value, like)


def _sum_like_at_run_time(value: Any, like: Any) -> Any:
    axes, _ = ops.broadcast_gradient_args(sizes(like), sizes(value))
    return reshape_like(ops.sum(value, axes), like)


of.register_operator("sum_like", sum_like)


def _tile_shape(input: of.Shape, multiples: of.Shape, *, multiples_value: Constant) -> of.Shape:
    input = one_per_axis(input, multiples=multiples[0])
    if multiples_value is None:
        return of_rank(input.rank)
    return of.Shape(map(product, input, not_negative("multiples", multiples_value)))


Tile = (
    declare("Tile")
    .attr("T: type")
    .attr("Tmultiples: {int32, int64} = int32")
    .input("input: T")
    .input("multiples: Tmultiples[_]")
    .output("output: T")
    .shape_fn(_tile_shape)
    .saves("multiples")
    .linear("input")
    .sample([[1, 2], [3, 4]], [2, 3])
    .sample([1, 2], [0])
    .doc("""Lays `multiples[i]` copies of the input end to end along each axis `i`.

    >>> of.ops.tile([1, 2], [3])
    Tensor([1, 2, 1, 2, 1, 2], dtype=int32)
    """)
)


@Tile.gradient
def _tile_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None]:
    x, multiples = ctx.inputs
    copies_then_size = ops.reshape(ops.pack([as_int32(multiples), sizes(x)], axis=1), [-1])
    copy_axes = ops.range(0, ops.mul(rank(x), 2), 2)
    return shaped_like(ops.sum(ops.reshape(dy, copies_then_size), copy_axes), x), None
