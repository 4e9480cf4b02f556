"""Ops that find where the greatest or least elements are."""

from typing import Any

import opforge as of
from opforge_ops.library import REALS, declare, ops
from opforge_ops.shape_rules import Constant, not_negative, of_rank
from opforge_ops.sizes import add_back, positions, sizes


def _check_indices_fit(size: int | None, dtype: of.DType) -> None:
    if size is not None and size - 1 > dtype.limits.max:
        raise ValueError(f"the indices of an axis of size {size} do not fit {dtype}")


def _arg_shape(
    input: of.Shape, dimension: of.Shape, *, output_type: of.DType, dimension_value: Constant
) -> of.Shape:
    if input.rank == 0:
        raise ValueError("the input is a scalar, so it has no axis to search")
    if dimension_value is None:
        return of_rank(None if input.rank is None else input.rank - 1)
    axis = int(dimension_value)
    if input[axis] == 0:
        raise ValueError(f"axis {axis} of shape {input} is empty")
    _check_indices_fit(input[axis], output_type)
    return input.reduce([axis])


def _arg_reduction(name: str, axis_types: str, output_types: str) -> of.Op:
    return (
        declare(name)
        .attr(f"T: {{{REALS}, bool}}")
        .attr(f"Tidx: {{{axis_types}}} = int32")
        .attr(f"output_type: {{{output_types}}} = int64")
        .input("input: T")
        .input("dimension: Tidx[]")
        .output("output: output_type")
        .shape_fn(_arg_shape)
        .not_differentiable()
        .saves()
        .sample([[1, 5, 3], [4, 2, 6]], 0)
        .sample([[False, True], [True, False]], -1)
        .sample([[], []], 0)
    )


ArgMax = _arg_reduction("ArgMax", "int16, int32, int64", "int16, uint16, int32, int64").doc(
    """The index of the first greatest element along an axis. NaNs are passed over.

    >>> of.ops.arg_max([[1, 5, 5], [4, 2, 3]], 1)
    Tensor([1, 0], dtype=int64)
    """
)

ArgMin = _arg_reduction("ArgMin", "int32, int64", "int32, int64").doc(
    """The index of the first least element along an axis. NaNs are passed over.

    >>> of.ops.arg_min([[1, 5, 5], [4, 2, 3]], 0, output_type="int32")
    Tensor([0, 1, 1], dtype=int32)
    """
)


def _top_k_shapes(
    input: of.Shape, k: of.Shape, *, index_type: of.DType, k_value: Constant
) -> tuple[of.Shape, of.Shape]:
    count, size = None if k_value is None else not_negative("k", k_value), input[-1]
    if count is not None and size is not None and count > size:
        raise ValueError(f"k is {count}, but the last axis of shape {input} is shorter")
    _check_indices_fit(size, index_type)
    shape = input.with_size(-1, count)
    return shape, shape


TopKV2 = (
    declare("TopKV2")
    .attr("sorted: bool = true")
    .attr(f"T: {{{REALS}}}")
    .attr("Tk: {int16, int32, int64} = int32")
    .attr("index_type: {int16, int32, int64} = int32")
    .input("input: T")
    .input("k: Tk[]")
    .output("values: T")
    .output("indices: index_type")
    .shape_fn(_top_k_shapes)
    .saves("indices")
    .sample([[1, 5, 3], [4, 2, 6]], 2)
    .sample([2, 1, 5, 3], 3, sorted=False)
    .sample([[], []], 0)
    .doc("""The `k` greatest elements along the last axis, greatest first, and their indices.

    Of equal elements the earlier comes first, and NaN counts as the greatest. `sorted=False`
    allows any order. The NumPy kernel then gives the one that TensorFlow gives on a CPU, which
    takes it longer than sorting.

    >>> values, indices = of.ops.top_k_v2([1, 7, 3, 7], 3)
    >>> values, indices
    (Tensor([7, 7, 3], dtype=int32), Tensor([1, 3, 2], dtype=int32))
    """)
)


@TopKV2.gradient
def _top_k_gradient(ctx: of.GradientContext, d_values: Any, d_indices: Any) -> tuple[Any, None]:
    x, indices = ctx.inputs[0], ctx.outputs[1]
    shape = sizes(x)
    origins = ops.gather_v2(positions(shape), indices, -1, batch_dims=-1)
    return add_back(d_values, origins, shape, x), None
