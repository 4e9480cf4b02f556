"""The ops that pass values on, and Assert, against TensorFlow."""

import numpy as np
import pytest

from tensorflow_comparison import both_refuse, compare, random_array


@pytest.mark.parametrize("name", ["Identity", "StopGradient"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "uint8", "complex128", "bool", "string"])
@pytest.mark.parametrize("shape", [(), (2, 3), (1, 0, 10)])
def test_identities(name, dtype, shape):
    compare(name, random_array(np.random.default_rng(9), shape, dtype))


def test_identity_n():
    compare("IdentityN", [[1.0, 2.0]])
    compare("IdentityN", [[1.0, 2.0], np.ones((2, 0)), [[3]], "a", np.float16(4)])


@pytest.mark.parametrize("shape", [[2, 3], [None, 3], [None, None]])
def test_placeholder_with_default(shape):
    compare("PlaceholderWithDefault", np.arange(6.0).reshape(2, 3), shape=shape)


def test_no_op():
    assert compare("NoOp") == []


def test_assert():
    assert compare("Assert", True, ["unused", [1.0]]) == []
    assert "[1 2 ...]" in str(both_refuse("Assert", False, [[1, 2, 3]], summarize=2))
    both_refuse("Assert", [True], ["the condition must be a scalar"])
