import itertools

import numpy as np
import pytest

from tensorflow_comparison import both_refuse, compare, random_array

FLAGS = list(itertools.product([False, True], repeat=2))
DTYPES = ["bfloat16", "float16", "float32", "float64", "int32", "int64", "complex64", "complex128"]


def operands(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    return [random_array(rng, shape, dtype) for shape in shapes]


def flipped(shape, flag):
    return (*shape[:-2], shape[-1], shape[-2]) if flag else shape


@pytest.mark.parametrize(("left", "right"), FLAGS)
@pytest.mark.parametrize(("m", "k", "n"), [(2, 3, 4), (0, 3, 2), (2, 0, 3)])
def test_mat_mul(m, k, n, left, right):
    a, b = operands(flipped((m, k), left), flipped((k, n), right))
    compare("MatMul", a, b, transpose_a=left, transpose_b=right)


@pytest.mark.parametrize(("left", "right"), FLAGS)
@pytest.mark.parametrize(
    ("op", "x", "y"),
    [
        ("BatchMatMul", (2, 1, 2, 3), (2, 1, 3, 4)),
        ("BatchMatMul", (0, 2, 3), (0, 3, 4)),
        ("BatchMatMulV2", (2, 1, 2, 3), (3, 3, 4)),
        ("BatchMatMulV2", (2, 2, 3), (3, 4)),
        ("BatchMatMulV2", (2, 2, 0), (0, 4)),
    ],
)
def test_batch_mat_mul(op, x, y, left, right):
    compare(op, *operands(flipped(x, left), flipped(y, right)), adj_x=left, adj_y=right)


@pytest.mark.parametrize("dtype", DTYPES)
def test_dtypes_and_conjugation(dtype):
    x, y = operands((2, 3, 2), (2, 3, 4), dtype=dtype)
    compare("MatMul", x[0], y[0], transpose_a=True)
    compare("BatchMatMul", x, y, adj_x=True)
    compare("BatchMatMulV2", x, y, adj_x=True)
    compare("Einsum", [x, y], equation="bji,bjk->bik")


def test_overflow():
    compare("MatMul", np.int32([[2**30, 2**30]]), np.int32([[3], [2]]))
    x, y = np.float32([[1e30, 1], [np.inf, 1]]), np.float32([[1e30, 0], [1, 1]])
    compare("MatMul", x, y, gradients=False)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij->ji", [(2, 3)]),
        ("ij->", [(2, 3)]),
        ("->", [()]),
        ("ii->i", [(3, 3)]),
        ("iij->j", [(3, 3, 2)]),
        ("ij->iji", [(2, 3)]),
        ("i...->...ii", [(2, 3, 4)]),
        ("i...j->j...", [(2, 3, 1, 4)]),
        ("...i->i", [(3,)]),
        ("i,j->ij", [(2,), (3,)]),
        (",i->i", [(), (3,)]),
        ("ab,cd->bd", [(2, 3), (4, 5)]),
        ("iij,jk->ikk", [(2, 2, 3), (3, 4)]),
        ("aBc,cdA->ABad", [(2, 3, 4), (4, 2, 5)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        ("...ij,...jk->...ik", [(2, 2, 3), (2, 3, 4)]),
        ("...ij,...jk->...ik", [(2, 1, 2, 3), (3, 3, 4)]),
        ("...ij,jk->...ik", [(2, 5, 2, 3), (3, 4)]),
        ("i...j,jk...->k...", [(2, 1, 3), (3, 4, 2, 5)]),
    ],
)
def test_einsum(equation, shapes):
    compare("Einsum", operands(*shapes), equation=equation)


@pytest.mark.parametrize(
    ("op", "x", "y"),
    [
        ("MatMul", (2, 3), (2, 3)),
        ("MatMul", (3,), (3, 2)),
        ("MatMul", (1, 2, 3), (1, 3, 2)),
        ("BatchMatMul", (1, 2, 3), (2, 3, 2)),
        ("BatchMatMul", (2, 3), (1, 3, 2)),
        ("BatchMatMulV2", (3, 2, 3), (2, 3, 2)),
        ("BatchMatMulV2", (3,), (3, 2)),
    ],
)
def test_mismatched_products_are_refused(op, x, y):
    both_refuse(op, *operands(x, y))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 2), (2, 2)]),
        ("i,i->i", [(2,), (1,)]),
        ("i,i,i->i", [(2,), (2,), (2,)]),
        ("i,i->i", [(2,)]),
        ("ii->i", [(2, 3)]),
        ("i->i", [(2, 3)]),
        ("...i->i", [(2, 3)]),
        ("...,...->...", [(2,), (3,)]),
    ],
)
def test_bad_equations_are_refused(equation, shapes):
    both_refuse("Einsum", operands(*shapes), equation=equation)
