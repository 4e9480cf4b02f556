"""Linear systems, inverses, determinants and factors, against TensorFlow."""

import itertools

import numpy as np
import pytest

import opforge as of
from edge_calls import DTYPES, counting
from tensorflow_comparison import COMPLEX, assert_same, both_refuse, compare, random_array

each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64", *COMPLEX])
SINGULAR = np.float32([[[1, 0], [0, 1]], [[1, 2], [2, 4]]])


def numbers(dtype, *shape):
    return random_array(np.random.default_rng(len(shape)), shape, dtype)


def regular(dtype, *shape):
    return numbers(dtype, *shape, shape[-1]) + 5 * np.eye(shape[-1], dtype=dtype)


@each_dtype
@pytest.mark.parametrize("adjoint", [False, True])
def test_solve_and_inverse(dtype, adjoint):
    for shape in (1,), (2, 4):
        compare("MatrixSolve", regular(dtype, *shape), numbers(dtype, *shape, 3), adjoint=adjoint)
        compare("MatrixInverse", regular(dtype, *shape), adjoint=adjoint)


@each_dtype
def test_triangular_solve(dtype):
    for lower, adjoint in itertools.product([False, True], repeat=2):
        matrix, rhs = regular(dtype, 2, 1, 5), numbers(dtype, 3, 5, 2)
        compare("MatrixTriangularSolve", matrix, rhs, lower=lower, adjoint=adjoint)


@each_dtype
def test_determinant_and_cholesky(dtype):
    for x in regular(dtype, 1), regular(dtype, 2, 4):
        compare("MatrixDeterminant", x)
        compare("Cholesky", x @ x.mT.conj())


@pytest.mark.parametrize("shape", [(0, 2), (2, 0)])
def test_empty_batches_and_matrices(shape):
    x = regular("float32", *shape)
    for name in "MatrixInverse", "MatrixDeterminant", "Cholesky":
        compare(name, x)
    for name in "MatrixSolve", "MatrixTriangularSolve":
        compare(name, x, numbers("float32", *shape, 3))


def test_singular_matrices():
    rhs = np.ones((2, 2, 1), np.float32)
    assert "Singular matrix" in str(both_refuse("MatrixInverse", SINGULAR))
    assert "Singular matrix" in str(both_refuse("MatrixSolve", SINGULAR, rhs))
    compare("MatrixSolve", SINGULAR, rhs[..., :0], gradients=False)
    compare("MatrixDeterminant", SINGULAR, gradients=False)
    with pytest.raises(of.KernelError, match="Singular matrix"):
        of.grad(lambda x: of.ops.sum(of.ops.matrix_determinant(x), 0))(SINGULAR)
    compare("MatrixTriangularSolve", np.float32([[1, 0], [2, 0]]), rhs, gradients=False)


def test_a_matrix_that_is_not_positive_definite_spoils_only_its_own_factor():
    found = of.ops.cholesky(np.float32([[[[1, 2], [2, 1]], [[4, 2], [2, 5]]]]))
    assert_same(found, np.float32([[[[np.nan, 0], [np.nan, np.nan]], [[2, 0], [1, 2]]]]))


def test_values_that_are_not_finite():
    unread = np.float32([[4, np.nan], [2, 5]])
    compare("Cholesky", unread, gradients=False)
    compare("MatrixTriangularSolve", unread, np.float32([[1], [2]]), gradients=False)
    for corner in np.nan, np.inf:
        x = np.float32([[1, 2], [2, corner]])
        compare("MatrixDeterminant", x, gradients=False)
        compare("MatrixInverse", x, gradients=False)


def test_half_precision():
    compare("MatrixInverse", regular("float16", 2, 3), gradients=False)


def test_shapes_that_do_not_fit():
    for name in "MatrixInverse", "MatrixDeterminant", "Cholesky":
        both_refuse(name, numbers("float32", 2, 3))
        both_refuse(name, numbers("float32", 2))
    for name in "MatrixSolve", "MatrixTriangularSolve":
        both_refuse(name, regular("float32", 3), numbers("float32", 2, 1))
    error = both_refuse("MatrixSolve", regular("float32", 1, 3), numbers("float32", 2, 3, 1))
    assert "must be the same" in str(error)


@pytest.mark.parametrize("dtype", DTYPES)
def test_band_part_of_each_dtype(dtype):
    compare("MatrixBandPart", counting(dtype, 2, 3, 4), np.int64(1), np.int64(0))


def test_bands():
    x = numbers("float32", 3, 4)
    for lower, upper in (-1, -1), (0, 0), (-5, 1), (3, 4), (1, -1):
        compare("MatrixBandPart", x, np.int32(lower), np.int32(upper))
    compare("MatrixBandPart", np.float32([[np.inf, np.nan]]), 0, 0, gradients=False)
    compare("MatrixBandPart", x[:0], 0, 2)
    assert "only 3 rows" in str(both_refuse("MatrixBandPart", x, 4, 0))
    assert "only 4 columns" in str(both_refuse("MatrixBandPart", x, 0, 5))
