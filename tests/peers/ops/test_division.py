"""Division towards zero, its remainders and DivNoNan, against TensorFlow."""

import numpy as np
import pytest

import opforge as of
from edge_calls import edges
from tensorflow_comparison import (
    COMPLEX,
    FLOATS,
    INTEGERS,
    NUMERICALLY,
    both_refuse,
    compare,
    random_array,
)

# The dtypes for which TensorFlow has a CPU kernel.
DTYPES = {
    "Div": FLOATS + COMPLEX + INTEGERS,
    "DivNoNan": FLOATS + COMPLEX,
    "TruncateDiv": FLOATS + INTEGERS,
    **dict.fromkeys(["Mod", "TruncateMod"], ("float32", "float64", "int32", "int64")),
}
CASES = [(name, dtype) for name, dtypes in DTYPES.items() for dtype in dtypes]


@pytest.mark.parametrize(("name", "dtype"), [x for x in CASES if x[1] not in INTEGERS])
def test_floats(name, dtype):
    rng = np.random.default_rng(1)
    x, y = random_array(rng, (3, 1), dtype), random_array(rng, (4,), dtype)
    compare(name, x, y, gradients=name in ("Div", "DivNoNan"))  # TensorFlow has no others
    if dtype in FLOATS:
        x = np.array([0, -0.0, 1, -7, 2.5, np.inf, -np.inf, np.nan], x.dtype)
        compare(name, x[:, None], x, gradients=False)


@pytest.mark.parametrize(("name", "dtype"), [x for x in CASES if x[1] in INTEGERS])
def test_integers(name, dtype):
    x = edges(dtype)
    compare(name, x[:, None], x[x != 0])
    compare(name, x[:0], x[:1])
    assert "division by zero" in str(both_refuse(name, x, x))


@pytest.mark.parametrize("name", ["Div", "TruncateDiv", "Mod"])
def test_the_least_integer_over_minus_one_wraps_around(name):
    compare(name, np.int32([-(2**31)]), np.int32([-1]))


@pytest.mark.parametrize("name", ["Mod", "TruncateMod"])
def test_the_gradient_of_a_remainder(name):
    compare(name, np.float64([7.3, -7.3]), np.float64([[2], [-3]]), gradients=NUMERICALLY)


def test_div_no_nan_at_zero():
    compare("DivNoNan", np.float32([1, 0, 3]), np.float32([0, 0, 2]))
    compare("DivNoNan", np.complex64([1j, np.nan, 3]), np.complex64([0, 0, 2j]))
    assert of.grad(of.ops.div_no_nan, (0, 1))(np.float32(1), np.float32(0)) == (0, 0)
