"""Kernels for linear systems, inverses, determinants and factors."""

from typing import Any

import numpy as np

import opforge as of
from opforge_kernels.numpy.pointwise import BASELINE, Array
from opforge_kernels.numpy.widening import widened
from opforge_ops import matrices


@matrices.MatrixBandPart.kernel(priority=BASELINE)
def band_part(x: Array, num_lower: Array, num_upper: Array, *, T: of.DType) -> Array:
    rows, columns = x.shape[-2:]
    is_kept = np.tri(rows, columns, columns if num_upper < 0 else int(num_upper), bool)
    is_kept &= np.tri(columns, rows, rows if num_lower < 0 else int(num_lower), bool).T
    return np.where(is_kept, x, of.Tensor.zeros((), T).data)


@matrices.MatrixSolve.kernel(priority=BASELINE)
@widened
def solve(matrix: Array, rhs: Array, *, adjoint: bool) -> Any:
    return np.linalg.solve(matrix.mT.conj() if adjoint else matrix, rhs) if rhs.size else rhs


@matrices.MatrixTriangularSolve.kernel(priority=BASELINE)
@widened
def triangular_solve(matrix: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
    matrix = matrix.mT.conj() if adjoint else matrix
    batch = np.broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2])
    solution = np.broadcast_to(rhs, (*batch, *rhs.shape[-2:])).copy()
    _substitute(matrix, solution, is_lower=lower != adjoint)
    return solution


def _substitute(matrix: Array, x: Array, is_lower: bool) -> None:
    """Solves in place, by halves so that BLAS does the work. NumPy has no triangular solver."""
    if (size := matrix.shape[-1]) <= 1:
        x /= matrix if size else 1
        return
    top, bottom = slice(size // 2), slice(size // 2, size)
    first, second = (top, bottom) if is_lower else (bottom, top)
    _substitute(matrix[..., first, first], x[..., first, :], is_lower)
    x[..., second, :] -= matrix[..., second, first] @ x[..., first, :]
    _substitute(matrix[..., second, second], x[..., second, :], is_lower)


@matrices.MatrixInverse.kernel(priority=BASELINE)
@widened
def inverse(x: Array, *, adjoint: bool) -> Any:
    return np.linalg.inv(x.mT.conj() if adjoint else x)


@matrices.MatrixDeterminant.kernel(priority=BASELINE)
@widened
def determinant(x: Array) -> Any:
    return np.linalg.det(x)


@matrices.Cholesky.kernel(priority=BASELINE)
@widened
def cholesky(x: Array) -> Any:
    try:
        return np.linalg.cholesky(x)
    except np.linalg.LinAlgError:  # which does not say for which matrix
        return np.stack(list(map(cholesky, x))) if x.ndim > 2 else np.tril(np.full_like(x, np.nan))
