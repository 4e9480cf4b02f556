"""Arithmetic and comparisons on two tensors, against TensorFlow."""

import numpy as np
import pytest

import opforge as of
from tensorflow_comparison import (
    COMPLEX,
    FLOATS,
    INTEGERS,
    SIGNED,
    both_refuse,
    compare,
    random_array,
)

NUMBERS = FLOATS + COMPLEX + INTEGERS

# The dtypes for which TensorFlow has a CPU kernel.
DTYPES = {
    **dict.fromkeys(["AddV2", "Sub", "Mul"], NUMBERS),
    **dict.fromkeys(["FloorDiv", "FloorMod", "Maximum", "Minimum"], FLOATS + INTEGERS),
    **dict.fromkeys(["Less", "LessEqual", "Greater", "GreaterEqual"], FLOATS + INTEGERS),
    **dict.fromkeys(["Equal", "NotEqual"], (*NUMBERS, "bool", "string")),
    "Add": [*FLOATS, *COMPLEX, *SIGNED, "uint8", "string"],
    "RealDiv": FLOATS + COMPLEX,
    "Pow": FLOATS + COMPLEX + SIGNED,
    "SquaredDifference": [*FLOATS, *COMPLEX, "int32", "int64"],
}
CASES = [(name, dtype) for name, dtypes in DTYPES.items() for dtype in dtypes]
BROADCASTS = [((), ()), ((), (3,)), ((2, 1, 3), (4, 1)), ((1, 0, 10), (2, 1, 1)), ((0,), ())]


def operands(name, dtype, shapes):
    rng = np.random.default_rng(3)
    x, y = (random_array(rng, shape, dtype) for shape in shapes)
    if name == "Pow":
        return (abs(x), y) if dtype in FLOATS else (x, abs(y).astype(y.dtype))
    if name in ("FloorDiv", "FloorMod"):
        y[y == 0] = 1
    return x, y


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_random_values(name, dtype):
    compare(name, *operands(name, dtype, [(3, 7), (3, 7)]))


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("shapes", BROADCASTS, ids=str)
def test_broadcasting(name, shapes):
    compare(name, *operands(name, "float64", shapes))


@pytest.mark.parametrize("name", DTYPES)
def test_shapes_that_do_not_broadcast(name):
    both_refuse(name, np.ones((2, 3)), np.ones(2))


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("dtype", FLOATS)
def test_special_values(name, dtype):
    edges = np.array([np.nan, np.inf, -np.inf, 0, 0.1, 1, -1, -2.5, 4, 60000], of.as_dtype(dtype))
    compare(name, edges[:, None], edges, gradients=False)


@pytest.mark.parametrize("name", ["AddV2", "Sub", "Mul", "FloorDiv", "FloorMod", "Less", "Maximum"])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_overflow(name, dtype):
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, -1, 2, limits.max] if limits.min else [1, 2, limits.max], dtype)
    compare(name, edges[:, None], edges)


@pytest.mark.parametrize("dtype", SIGNED)
def test_integer_powers(dtype):
    compare("Pow", np.array([[3], [-2], [0]], dtype), np.array([0, 1, 100], dtype))
    both_refuse("Pow", np.array([1], dtype), np.array([2, -1], dtype))
    compare("Pow", np.array([], dtype), np.array(-1, dtype))


@pytest.mark.parametrize("name", ["FloorDiv", "FloorMod"])
@pytest.mark.parametrize("dtype", ["int32", "uint8"])
def test_integer_division_by_zero(name, dtype):
    both_refuse(name, np.array([1], dtype), np.array([2, 0], dtype))
    compare(name, np.array([], dtype), np.array(0, dtype))


def test_true_division_of_integers_has_no_kernel():
    both_refuse("RealDiv", 4, 2)
    both_refuse("Reciprocal", 1)


@pytest.mark.parametrize("name", ["Maximum", "Minimum"])
def test_gradients_at_a_tie(name):
    compare(name, [1.0, 2.0, 3.0], 2.0)


def test_gradient_of_a_power_without_a_logarithm():
    compare("Pow", [-2.0, 0.0, 3.0], [2.0, 3.0, 0.0])


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize(("count", "shape"), [(1, (2,)), (2, ()), (3, (2, 3)), (10, (0, 2))])
def test_add_n(dtype, count, shape):
    rng = np.random.default_rng(4)
    compare("AddN", [random_array(rng, shape, dtype) for _ in range(count)])


def test_add_n_does_not_broadcast():
    both_refuse("AddN", [np.ones(2), np.ones(1)])
