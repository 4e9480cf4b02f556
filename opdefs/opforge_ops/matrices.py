"""Linear systems, inverses, determinants and factors of the matrices in the last two axes."""

from typing import Any

import numpy as np

import opforge as of
from opforge_ops.complex_numbers import conj
from opforge_ops.library import COMPLEX, FLOATS, declare, ops
from opforge_ops.shape_rules import Constant

_TYPES = f"half, float, double, {COMPLEX}"

_PAIR = [[[4, 1], [2, 3]], [[1, -2], [3, 5]]]
_POSITIVE = [[9, 3, 1], [3, 5, 2], [1, 2, 6]]
_NO_ROWS = np.zeros((2, 0, 0), np.float32)


def _band_shape(
    input: of.Shape,
    num_lower: of.Shape,
    num_upper: of.Shape,
    *,
    num_lower_value: Constant,
    num_upper_value: Constant,
) -> of.Shape:
    for name, count, size, axis in (
        ("num_lower", num_lower_value, input[-2], "rows"),
        ("num_upper", num_upper_value, input[-1], "columns"),
    ):
        if count is not None and size is not None and int(count) > size:
            raise ValueError(f"{name} is {count}, but the matrices have only {size} {axis}")
    return input


MatrixBandPart = (
    declare("MatrixBandPart")
    .attr("T: type")
    .attr("Tindex: {int32, int64} = int64")
    .input("input: T[..., m, n]")
    .input("num_lower: Tindex[]")
    .input("num_upper: Tindex[]")
    .output("band: T[..., m, n]")
    .shape_fn(_band_shape)
    .saves("num_lower", "num_upper")
    .linear("input")
    .sample(_POSITIVE, 1, 0)
    .sample(_PAIR, 0, -1)
    .sample([[1, 2, 3]], -1, 1)
    .sample([[], []], 0, 0)
    .doc("""Keeps the diagonal, `num_lower` diagonals below it and `num_upper` above it.

    The rest becomes zero. A negative count keeps that whole triangle.

    >>> of.ops.matrix_band_part([[1, 2], [3, 4]], -1, 0).data.tolist()
    [[1, 0], [3, 4]]
    """)
)


@MatrixBandPart.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return MatrixBandPart(dy, *ctx.inputs[1:]), None, None


def _system(op: of.Op, types: str) -> of.Op:
    return (
        op.attr("adjoint: bool = false")
        .attr(f"T: {{{types}}}")
        .input("matrix: T[..., m, m]")
        .input("rhs: T[..., m, k]")
        .output("output: T[..., m, k]")
        .saves("matrix", "output")
        .linear("rhs")
        .sample(_POSITIVE, [[1, 2], [0, -1], [3, 4]])
        .sample(_PAIR, [[[1], [2]], [[3], [-1]]], adjoint=True)
        .sample(_POSITIVE, [[], [], []])
        .sample(_NO_ROWS, _NO_ROWS)
    )


def _matrix_gradient(ctx: of.GradientContext, drhs: Any) -> Any:
    (solution,) = ctx.outputs
    factors = (solution, drhs) if ctx.attrs["adjoint"] else (drhs, solution)
    return ops.neg(ops.batch_mat_mul_v2(*factors, adj_y=True))


def _same_batch_shape(matrix: of.Shape, rhs: of.Shape) -> of.Shape:
    if not matrix[:-2].is_compatible_with(rhs[:-2]):
        raise ValueError(
            f"matrix has shape {matrix} and rhs {rhs}, but all sizes before the last two must be "
            "the same"
        )
    return matrix[:-2].merge(rhs[:-2]) + of.Shape([None, None])


MatrixSolve = (
    _system(declare("MatrixSolve"), _TYPES)
    .shape_fn(_same_batch_shape)
    .doc("""The `output` for which `matrix @ output` is `rhs`. A singular matrix is an error.

    The leading sizes must be the same. `adjoint` transposes and conjugates `matrix` first.

    >>> of.ops.matrix_solve([[2.0, 1.0], [0.0, 4.0]], [[4.0], [8.0]]).data.tolist()
    [[1.0], [2.0]]
    """)
)


@MatrixSolve.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    drhs = MatrixSolve(ctx.inputs[0], dy, not ctx.attrs["adjoint"])
    return _matrix_gradient(ctx, drhs) if ctx.needs_gradient[0] else None, drhs


MatrixTriangularSolve = (
    _system(declare("MatrixTriangularSolve").attr("lower: bool = true"), f"{FLOATS}, {COMPLEX}")
    .batched()
    .sample(_PAIR, [[1], [2]], lower=False)
    .sample(_POSITIVE, [[[1], [2], [3]], [[0], [4], [-1]]], lower=False, adjoint=True)
    .doc("""Like MatrixSolve, but it reads only the lower or the upper triangle of `matrix`.

    The leading axes broadcast. A zero on the diagonal gives infinities or NaN.

    >>> of.ops.matrix_triangular_solve([[2.0, 9.0], [1.0, 4.0]], [[2.0], [9.0]]).data.tolist()
    [[1.0], [2.0]]
    """)
)


@MatrixTriangularSolve.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    lower = ctx.attrs["lower"]
    drhs = MatrixTriangularSolve(ctx.inputs[0], dy, lower, not ctx.attrs["adjoint"])
    if not ctx.needs_gradient[0]:
        return None, drhs
    return MatrixBandPart(_matrix_gradient(ctx, drhs), *((-1, 0) if lower else (0, -1))), drhs


def _of_square(op: of.Op, output: str) -> of.Op:
    return (
        op.attr(f"T: {{{_TYPES}}}")
        .input("input: T[..., m, m]")
        .output(f"output: T[{output}]")
        .batched()
        .sample(_POSITIVE)
        .sample([[[4, 1], [1, 3]], [[2, -1], [-1, 5]]])
        .sample(_NO_ROWS)
    )


MatrixInverse = (
    _of_square(declare("MatrixInverse").attr("adjoint: bool = false"), "..., m, m")
    .saves("output")
    .sample(_PAIR, adjoint=True)
    .doc("""The inverse of each matrix, or with `adjoint` of its conjugate transpose.

    A singular matrix is an error. One that is singular but for rounding gives vast numbers.

    >>> of.ops.matrix_inverse([[1.0, 2.0], [0.0, 4.0]]).data.tolist()
    [[1.0, -0.5], [0.0, 0.25]]
    """)
)


@MatrixInverse.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    (inverse,), adjoint = ctx.outputs, ctx.attrs["adjoint"]
    right = ops.batch_mat_mul_v2(dy, inverse, adj_x=adjoint, adj_y=not adjoint)
    return ops.neg(ops.batch_mat_mul_v2(inverse, right, adj_x=not adjoint))


MatrixDeterminant = (
    _of_square(declare("MatrixDeterminant"), "...")
    .saves("input")
    .sample(_PAIR)
    .doc("""The determinant of each matrix. The gradient at a singular matrix is an error.

    >>> of.ops.matrix_determinant([[1.0, 2.0], [3.0, 4.0]])
    Tensor(-2., dtype=float32)
    """)
)


@MatrixDeterminant.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    scale = ops.mul(dy, conj(MatrixDeterminant(*ctx.inputs)))
    scale = ops.expand_dims(ops.expand_dims(scale, -1), -1)
    return ops.mul(scale, MatrixInverse(*ctx.inputs, adjoint=True))


Cholesky = (
    _of_square(declare("Cholesky"), "..., m, m")
    .saves("output")
    .surrogate_gradient()
    .doc("""The lower triangular `L` for which `L @ conj(L).T` is `input`.

    It reads only the lower triangle, but as in TensorFlow and PyTorch its gradient is symmetric:
    each pair of mirrored elements shares it. A matrix that is not positive definite gives NaN.

    >>> of.ops.cholesky([[4.0, 2.0], [2.0, 10.0]]).data.tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """)
)


@Cholesky.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    (factor,) = ctx.outputs
    product = ops.batch_mat_mul_v2(factor, dy, adj_x=True)
    middle = ops.sub(MatrixBandPart(product, -1, 0), ops.mul(MatrixBandPart(product, 0, 0), 0.5))
    half = MatrixTriangularSolve(factor, ops.add_v2(middle, _adjoint(middle)), adjoint=True)
    return ops.mul(MatrixTriangularSolve(factor, _adjoint(half), adjoint=True), 0.5)


def _adjoint(x: Any) -> Any:
    return conj(ops.einsum([x], "...ij->...ji"))
