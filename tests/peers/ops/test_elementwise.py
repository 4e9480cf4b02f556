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
    both_refuse,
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
    **dict.fromkeys(["Expm1", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh"], INEXACT),
    **dict.fromkeys(["Asinh", "Acosh", "Atanh"], INEXACT),
    "IsInf": FLOATS,
    "Rint": ["float32", "float64"],
    "Abs": FLOATS + SIGNED,
    "Square": INEXACT + INTEGERS,
    "Round": [*FLOATS, "int32", "int64"],
}
CASES = [(name, dtype) for name, dtypes in DTYPES.items() for dtype in dtypes]
INTO_DOMAIN = {
    **dict.fromkeys(["Sqrt", "Rsqrt", "Log", "Log1p"], abs),
    **dict.fromkeys(["Asin", "Acos", "Atanh"], lambda x: x / 4),
    "Acosh": lambda x: abs(x) + 1.5,
}
EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, 1, -1, 1.5, -2.5, 6, 7, 1000, -1000]


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_random_values(name, dtype):
    x = random_array(np.random.default_rng(1), (3, 7), dtype)
    x = INTO_DOMAIN[name](x).astype(x.dtype) if name in INTO_DOMAIN and dtype in FLOATS else x
    compare(name, x, gradients=name != "Rint")  # for which TensorFlow gives None


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("shape", [(), (0,), (1, 0, 10)])
def test_scalars_and_empty_tensors(name, shape):
    compare(name, np.full(shape, 1.75 if name == "Acosh" else 0.75, "f"), gradients=name != "Rint")


@pytest.mark.parametrize(("name", "dtype"), [case for case in CASES if case[1] in FLOATS])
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


@pytest.mark.parametrize("name", ["Expm1", "Tan", "Asin", "Atan", "Sinh", "Asinh", "Atanh"])
def test_small_values_keep_their_relative_precision(name):
    compare(name, np.float32(1e-20))
    compare(name, np.float64(-1e-9))


@pytest.mark.parametrize("dtype", FLOATS)
def test_atan2(dtype):
    rng, edges = np.random.default_rng(3), np.array(EDGES, of.as_dtype(dtype))
    compare("Atan2", random_array(rng, (3, 1), dtype), random_array(rng, (4,), dtype))
    compare("Atan2", edges[:, None], edges, gradients=False)
    compare("Atan2", edges[:0], edges[0])


@pytest.mark.parametrize("dtype", FLOATS)
def test_check_numerics(dtype):
    compare("CheckNumerics", random_array(np.random.default_rng(4), (2, 3), dtype), message="m")
    for bad, found in ([np.nan], "NaN"), ([1, -np.inf], "infinity"), (EDGES, "NaN and infinity"):
        error = both_refuse("CheckNumerics", np.array(bad, of.as_dtype(dtype)), message="loss")
        assert f"loss: the tensor holds {found}" in str(error)
