"""Bitwise ops and Bitcast, against TensorFlow."""

import numpy as np
import pytest

from edge_calls import counting, edges
from tensorflow_comparison import COMPLEX, FLOATS, INTEGERS, both_refuse, compare


@pytest.mark.parametrize("dtype", INTEGERS)
def test_bitwise_ops(dtype):
    x = edges(dtype)
    for name in "BitwiseAnd", "BitwiseOr", "BitwiseXor":
        compare(name, x[:, None], x)
    compare("Invert", x)


@pytest.mark.parametrize("name", ["LeftShift", "RightShift"])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifts_by_any_count(name, dtype):
    x, bits = edges(dtype), np.iinfo(dtype).bits
    compare(name, x[:, None], np.append(x, np.array([bits - 1, bits, bits + 1], dtype)))
    compare(name, x[:0], x[3])


@pytest.mark.parametrize("dtype", FLOATS + COMPLEX + INTEGERS)
def test_bitcast_to_bytes_and_back(dtype):
    x = counting(dtype, 3, 2).T
    (pieces,) = compare("Bitcast", x, type="uint8")
    (whole,) = compare("Bitcast", pieces, type=dtype, gradients=False)
    np.testing.assert_array_equal(whole, x, strict=True)


def test_bitcast_shapes():
    compare("Bitcast", np.float32(-0.0), type="int32")
    compare("Bitcast", np.float64(1.5), type="int16")
    compare("Bitcast", np.int16([1, 2]), type="int32")
    compare("Bitcast", np.zeros((0, 3), np.int32), type="int8")
    compare("Bitcast", np.zeros((0, 2), np.int32), type="int64")
    for x in np.int16(1), np.int16([1, 2, 3, 4]):
        assert "the last axis must have that size" in str(both_refuse("Bitcast", x, type="int32"))
