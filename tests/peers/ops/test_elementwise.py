"""The unary functions and the activations, against TensorFlow."""

import numpy as np
import pytest

import opforge as of
from tensorflow_comparison import (
    COMPLEX,
    FLOATS,
    INTEGERS,
    SIGNED,
    assert_same,
    compare,
    random_array,
)

INEXACT = FLOATS + COMPLEX

# The dtypes for which TensorFlow has a CPU kernel.
DTYPES = {
    **dict.fromkeys(["Neg", "Sign"], INEXACT + SIGNED),
    **dict.fromkeys(["Sqrt", "Rsqrt", "Reciprocal", "Exp", "Log", "Log1p"], INEXACT),
    **dict.fromkeys(["Sin", "Cos", "Tanh", "Sigmoid"], INEXACT),
    **dict.fromkeys(["Erf", "Erfc", "Floor", "Ceil", "Elu", "Softplus"], FLOATS),
    **dict.fromkeys(["IsFinite", "IsNan"], FLOATS),
    **dict.fromkeys(["Relu", "Relu6"], FLOATS + INTEGERS),
    "Abs": FLOATS + SIGNED,
    "Square": INEXACT + INTEGERS,
    "Round": [*FLOATS, "int32", "int64"],
}
CASES = [(name, dtype) for name, dtypes in DTYPES.items() for dtype in dtypes]
EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, 1, -1, 1.5, -2.5, 6, 7, 1000, -1000]


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_random_values(name, dtype):
    x = random_array(np.random.default_rng(1), (3, 7), dtype)
    needs_positive = name in ("Sqrt", "Rsqrt", "Log", "Log1p") and dtype in FLOATS
    compare(name, abs(x) if needs_positive else x)


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("shape", [(), (0,), (1, 0, 10)])
def test_scalars_and_empty_tensors(name, shape):
    compare(name, np.full(shape, 0.75, np.float32))


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("dtype", FLOATS)
def test_special_values(name, dtype):
    x = np.array(EDGES, of.as_dtype(dtype))
    if (name, dtype) == ("Erf", "float64"):
        x = x[~np.isinf(x)]  # TensorFlow gives NaN for these, though not in other dtypes
    compare(name, x, gradients=False)


@pytest.mark.parametrize("name", ["Neg", "Abs", "Sign", "Square", "Relu", "Relu6"])
@pytest.mark.parametrize("dtype", SIGNED)
def test_extreme_integers(name, dtype):
    compare(name, np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype))


@pytest.mark.parametrize("name", ["Abs", "Relu", "Relu6", "LeakyRelu", "Elu"])
def test_gradients_at_kinks(name):
    compare(name, np.float32([-1, 0, 1, 6, 7]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("alpha", [0.0, 0.25, 1.0, 3.0, -0.5])
def test_leaky_relu(dtype, alpha):
    compare("LeakyRelu", random_array(np.random.default_rng(2), (3, 7), dtype), alpha=alpha)
    compare("LeakyRelu", np.array(EDGES, of.as_dtype(dtype)), alpha=alpha, gradients=False)


@pytest.mark.parametrize("name", ["Erf", "Erfc", "Sigmoid", "Softplus"])
def test_tails_keep_their_relative_precision(name):
    for x in (-25.0, -5.0, -1e-12, 1e-12, 5.0, 25.0):
        compare(name, np.float64(x), gradients=False, tolerance=1e-11)


def test_complex_values_at_the_extremes():
    compare("Sigmoid", np.complex64([-200 + 1j, 200 + 1j]))
    compare("Sign", np.complex64([0, 3 + 4j]))
    (small,) = compare("Log1p", np.complex64([1e-10 + 1e-12j]))
    assert_same(small, np.complex64([1e-10 + 1e-12j]))
