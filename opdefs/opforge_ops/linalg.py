"""Matrix products."""

from typing import Any

import opforge as of
from opforge_ops.complex_numbers import conj
from opforge_ops.library import COMPLEX, FLOATS, UNSIGNED, declare


def _product_shape(a: of.Shape, b: of.Shape, transpose_a: bool, transpose_b: bool) -> of.Shape:
    """The last two sizes of a product."""
    rows, a_inner = (a[-1], a[-2]) if transpose_a else (a[-2], a[-1])
    b_inner, columns = (b[-1], b[-2]) if transpose_b else (b[-2], b[-1])
    if None not in (a_inner, b_inner) and a_inner != b_inner:
        left = f"{a} transposed" if transpose_a else a
        right = f"{b} transposed" if transpose_b else b
        raise ValueError(
            f"cannot multiply {left} by {right}: the inner sizes are {a_inner} and {b_inner}"
        )
    return of.Shape([rows, columns])


def _product_gradient(
    multiply: of.Op, ctx: of.GradientContext, dy: Any, transpose_a: bool, transpose_b: bool
) -> tuple[Any, Any]:
    (a, b), (needs_a, needs_b) = ctx.inputs, ctx.needs_gradient
    if multiply is MatMul:  # the batched products conjugate as they transpose
        a, b = conj(a) if needs_b else a, conj(b) if needs_a else b
    for_a = (b, dy, transpose_b, True) if transpose_a else (dy, b, False, not transpose_b)
    for_b = (dy, a, True, transpose_a) if transpose_b else (a, dy, not transpose_a, False)
    return multiply(*for_a) if needs_a else None, multiply(*for_b) if needs_b else None


def _mat_mul_shape(a: of.Shape, b: of.Shape, *, transpose_a: bool, transpose_b: bool) -> of.Shape:
    return _product_shape(a, b, transpose_a, transpose_b)


MatMul = (
    declare("MatMul")
    .attr("transpose_a: bool = false")
    .attr("transpose_b: bool = false")
    .attr(f"T: {{{FLOATS}, int32, int64, {UNSIGNED}, {COMPLEX}}}")
    .attr("grad_a: bool = false")
    .attr("grad_b: bool = false")
    .input("a: T[_, _]")
    .input("b: T[_, _]")
    .output("product: T[_, _]")
    .shape_fn(_mat_mul_shape)
    .saves("a", "b")
    .linear("a", "b")
    .sample([[1, 2, 3], [4, 5, 6]], [[1], [0], [2]])
    .sample([[1, 2, 3], [4, 5, 6]], [[1], [2]], transpose_a=True)
    .sample([[1, 2, 3], [4, 5, 6]], [[1, 0, 2]], transpose_b=True)
    .sample([[1], [2]], [[1, 0], [3, 2], [4, 5]], transpose_a=True, transpose_b=True)
    .sample([[], []], [[]], transpose_b=True)
    .doc("""The product of two matrices, either of which may be transposed first.

    `grad_a` and `grad_b` are hints for TensorFlow's compiler, and have no effect.

    >>> of.ops.mat_mul([[1, 2, 3]], [[4, 5, 6]], transpose_b=True)
    Tensor([[32]], dtype=int32)
    """)
)


@MatMul.gradient
def _mat_mul_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, Any]:
    return _product_gradient(MatMul, ctx, dy, ctx.attrs["transpose_a"], ctx.attrs["transpose_b"])


def _batch_product(name: str, types: str) -> of.Op:
    return (
        declare(name)
        .attr(f"T: {{{types}}}")
        .attr("adj_x: bool = false")
        .attr("adj_y: bool = false")
        .attr("grad_x: bool = false")
        .attr("grad_y: bool = false")
        .input("x: T[..., _, _]")
        .input("y: T[..., _, _]")
        .output("output: T[..., _, _]")
        .saves("x", "y")
        .linear("x", "y")
        .sample([[[1, 2, 3]], [[4, 5, 6]]], [[[1], [0], [2]], [[3], [1], [1]]])
        .sample([[[1, 2, 3]], [[4, 5, 6]]], [[[1, 0]], [[3, 2]]], adj_x=True)
        .sample([[[1], [2]]], [[[1, 0], [3, 2], [4, 5]]], adj_x=True, adj_y=True)
        .sample([[[], []]], [[[]]], adj_y=True)
    )


def _same_batch_shape(x: of.Shape, y: of.Shape, *, adj_x: bool, adj_y: bool) -> of.Shape:
    if not x[:-2].is_compatible_with(y[:-2]):
        raise ValueError(
            f"x has shape {x} and y {y}, but all sizes before the last two must be the same. "
            "BatchMatMulV2 broadcasts them"
        )
    return x[:-2].merge(y[:-2]) + _product_shape(x, y, adj_x, adj_y)


BatchMatMul = (
    _batch_product("BatchMatMul", f"{FLOATS}, int32, int64, {COMPLEX}")
    .shape_fn(_same_batch_shape)
    .doc("""Multiplies each matrix in the last two axes of `x` by its match in `y`.

    The leading sizes must be the same. `adj_x` and `adj_y` transpose and conjugate first.

    >>> of.ops.batch_mat_mul([[[1, 2]], [[3, 4]]], [[[1], [1]], [[2], [2]]]).data.tolist()
    [[[3]], [[14]]]
    """)
)


def _broadcast_batch_shape(x: of.Shape, y: of.Shape, *, adj_x: bool, adj_y: bool) -> of.Shape:
    return x[:-2].broadcast(y[:-2]) + _product_shape(x, y, adj_x, adj_y)


BatchMatMulV2 = (
    _batch_product("BatchMatMulV2", f"{FLOATS}, int16, int32, int64, {UNSIGNED}, {COMPLEX}")
    .shape_fn(_broadcast_batch_shape)
    .batched()
    .sample([[[1, 2]], [[3, 4]]], [[1], [2]])
    .doc("""Multiplies the matrices in the last two axes, and broadcasts the leading axes.

    `adj_x` and `adj_y` transpose and conjugate first.

    >>> of.ops.batch_mat_mul_v2([[[1, 2]], [[3, 4]]], [[1], [1]]).data.tolist()
    [[[3]], [[7]]]
    """)
)


@BatchMatMul.gradient
@BatchMatMulV2.gradient
def _batch_mat_mul_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, Any]:
    return _product_gradient(BatchMatMulV2, ctx, dy, ctx.attrs["adj_x"], ctx.attrs["adj_y"])
