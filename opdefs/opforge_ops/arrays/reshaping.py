"""Ops that keep every element, and change the axes."""

import math
from typing import Any

import opforge as of
from opforge_ops.library import declare, ops
from opforge_ops.shape_rules import (
    Constant,
    distinct_axes,
    insert_axis,
    item_count,
    of_rank,
    one_per_axis,
)
from opforge_ops.sizes import from_start, reshape_like, shaped_like


def reshaped(tensor: of.Shape, wanted: list[int]) -> of.Shape:
    """The sizes that are asked for, with the one that is -1 worked out if it can be."""
    if wanted.count(-1) > 1 or min(wanted, default=0) < -1:
        raise ValueError(f"shape is {wanted}, but only one size may be negative, and that is -1")
    given = [size for size in wanted if size != -1]
    free: int | None = None
    if -1 in wanted and 0 not in given and tensor.size is not None:
        free = tensor.size // math.prod(given)
    elif -1 in wanted and tensor.is_known:  # any size would do, so match the axes that are not 0
        free = math.prod(filter(None, tensor)) // math.prod(filter(None, given))
    result = of.Shape(free if size == -1 else size for size in wanted)
    if None not in (tensor.size, result.size) and tensor.size != result.size:
        raise ValueError(f"the {tensor.size} elements of shape {tensor} do not fit shape {wanted}")
    return result


def _reshape_shape(tensor: of.Shape, shape: of.Shape, *, shape_value: Constant) -> of.Shape:
    unknown = of_rank(item_count("shape", shape))
    return unknown if shape_value is None else reshaped(tensor, shape_value.ravel().tolist())


Reshape = (
    declare("Reshape")
    .attr("T: type")
    .attr("Tshape: {int32, int64} = int32")
    .input("tensor: T")
    .input("shape: Tshape")
    .output("output: T")
    .shape_fn(_reshape_shape)
    .saves()
    .linear("tensor")
    .sample([[1, 2, 3], [4, 5, 6]], [-1, 2])
    .sample([7], [])
    .sample([[], []], [0, 3])
    .doc("""The same elements, in row-major order, in another shape. One size may be -1.

    >>> of.ops.reshape([[1, 2], [3, 4]], [1, -1])
    Tensor([[1, 2, 3, 4]], dtype=int32)
    """)
)


def _squeeze_shape(input: of.Shape, *, squeeze_dims: tuple[int, ...]) -> of.Shape:
    if input.rank is None or not (squeeze_dims or input.is_known):
        return of.Shape(None)
    for axis in squeeze_dims:
        if input[axis] not in (1, None):
            raise ValueError(f"axis {axis} of shape {input} does not have size 1")
    return input.reduce(squeeze_dims or [axis for axis, size in enumerate(input) if size == 1])


Squeeze = (
    declare("Squeeze")
    .attr("T: type")
    .attr("squeeze_dims: list(int) >= 0 = []")
    .input("input: T")
    .output("output: T")
    .shape_fn(_squeeze_shape)
    .saves()
    .linear("input")
    .sample([[[1], [2]]])
    .sample([[[1], [2]]], squeeze_dims=[-1])
    .sample([[]])
    .doc("""Removes the axes in `squeeze_dims`, which have size 1, or by default all such axes.

    >>> of.ops.squeeze([[[1], [2]]])
    Tensor([1, 2], dtype=int32)
    """)
)


def _expand_dims_shape(input: of.Shape, dim: of.Shape, *, dim_value: Constant) -> of.Shape:
    if dim.size not in (1, None):
        raise ValueError(f"dim must be a single axis, but has shape {dim}")
    if dim_value is None:
        return of_rank(None if input.rank is None else input.rank + 1)
    return insert_axis(input, dim_value.item(), 1)


ExpandDims = (
    declare("ExpandDims")
    .attr("T: type")
    .attr("Tdim: {int32, int64} = int32")
    .input("input: T")
    .input("dim: Tdim")
    .output("output: T")
    .shape_fn(_expand_dims_shape)
    .saves()
    .linear("input")
    .sample([[1, 2], [3, 4]], 1)
    .sample(5, -1)
    .sample([], 0)
    .doc("""Adds an axis of size 1, which is axis `dim` of the result.

    >>> of.ops.expand_dims([1, 2], 0)
    Tensor([[1, 2]], dtype=int32)
    """)
)


@Reshape.gradient
@ExpandDims.gradient
def _reshape_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None]:
    return reshape_like(dy, ctx.inputs[0]), None


@Squeeze.gradient
def _squeeze_gradient(ctx: of.GradientContext, dy: Any) -> Any:
    return reshape_like(dy, ctx.inputs[0])


def _transpose_shape(x: of.Shape, perm: of.Shape, *, perm_value: Constant) -> of.Shape:
    x = one_per_axis(x, perm=perm[0])
    if perm_value is None:
        return x if x.rank is None or len(set(x)) == 1 else of_rank(x.rank)
    return of.Shape(x[axis] for axis in distinct_axes(x, perm_value))


Transpose = (
    declare("Transpose")
    .attr("T: type")
    .attr("Tperm: {int32, int64} = int32")
    .input("x: T")
    .input("perm: Tperm[_]")
    .output("y: T")
    .shape_fn(_transpose_shape)
    .saves("perm")
    .linear("x")
    .sample([[[1, 2, 3], [4, 5, 6]]], [2, 0, 1])
    .sample([[], []], [1, 0])
    .doc("""Reorders the axes: axis `i` of the result is axis `perm[i]` of `x`.

    >>> of.ops.transpose([[1], [2]], [1, 0])
    Tensor([[1, 2]], dtype=int32)
    """)
)


@Transpose.gradient
def _transpose_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None]:
    x, perm = ctx.inputs
    order = from_start(perm, x)
    known = of.constant_value(order)
    inverse = ops.invert_permutation(order) if known is None else known.argsort().tolist()
    return shaped_like(ops.transpose(dy, inverse), x), None


InvertPermutation = (
    declare("InvertPermutation")
    .attr("T: {int32, int64} = int32")
    .input("x: T[n]")
    .output("y: T[n]")
    .not_differentiable()
    .saves()
    .sample([2, 0, 1])
    .sample([])
    .doc("""The permutation that undoes `x`: `y[x[i]]` is `i`.

    >>> of.ops.invert_permutation([2, 0, 1])
    Tensor([1, 2, 0], dtype=int32)
    """)
)
