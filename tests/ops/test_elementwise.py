import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opforge as of


@pytest.mark.parametrize(("name", "exact"), [("Erf", math.erf), ("Erfc", math.erfc)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_error_functions_are_right_to_the_last_few_bits(name, exact, dtype):
    rng = np.random.default_rng(0)
    small = rng.choice([-1, 1], 2000) * 10 ** rng.uniform(-30, 0, 2000)
    x = np.concatenate([rng.uniform(-7, 29, 20000), small, [np.inf, -np.inf, 0]]).astype(dtype)
    expected = np.array([exact(value) for value in x.tolist()])
    errors = abs(of.get_op(name)(x) - expected) / np.spacing(abs(expected).astype(dtype))
    assert errors.max() <= 8  # `math` itself is out by a few units in the last place
    assert np.isnan(of.get_op(name)(np.array(np.nan, dtype)))


def test_round_leaves_large_integers_alone():
    assert of.ops.round(np.int64(2**62 + 1)) == 2**62 + 1


def test_log1p_keeps_a_small_complex_number():
    result = of.ops.log1p(np.complex64(1e-10 + 1e-12j))
    assert_allclose([result.real, result.imag], [1e-10, 1e-12], rtol=1e-6)


def test_truncating_cast():
    x = np.float64([1 + 1.75 * 2**-7, -1 - 1.75 * 2**-7, np.inf, np.nan])
    rounded, truncated = (of.ops.cast(x, "bfloat16", flag).astype(float) for flag in (False, True))
    assert_array_equal(rounded, [1 + 2**-6, -1 - 2**-6, np.inf, np.nan])
    assert_array_equal(truncated, [1 + 2**-7, -1 - 2**-7, np.inf, np.nan])


def test_cast_refuses_to_parse_strings_before_anything_runs():
    with of.Graph(), pytest.raises(of.ValidationError, match="string cannot be cast to float32"):
        of.ops.cast(of.placeholder("string"), "float32")
