"""Fourier transforms, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

import opforge as of
from tensorflow_comparison import COMPLEX, assert_same, both_refuse, compare, random_array

PRECISIONS = pytest.mark.parametrize(
    ("real", "whole"), [("float32", "complex64"), ("float64", "complex128")]
)


def numbers(dtype, *shape):
    return random_array(np.random.default_rng(0), shape, dtype)


@pytest.mark.parametrize("name", ["FFT", "IFFT"])
@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_transforms(name, dtype):
    for shape in (1,), (2, 3, 8), (2, 13), (2, 0), (0, 4):
        compare(name, numbers(dtype, *shape))
    both_refuse(name, numbers(dtype))


@PRECISIONS
@pytest.mark.parametrize("length", [1, 4, 7, 10])
def test_real_transforms_that_fit_or_crop(real, whole, length):
    compare("RFFT", numbers(real, 2, length), [length], Tcomplex=whole)
    compare("RFFT", numbers(real, 2, 11), [length], Tcomplex=whole)
    for bins in length // 2 + 1, 9:
        compare("IRFFT", numbers(whole, 2, bins), [length], Treal=real)


@PRECISIONS
@pytest.mark.parametrize("length", [9, 16])
def test_real_transforms_that_pad(real, whole, length):
    """TensorFlow's kernels leave the padding to `tf.signal`."""
    x, z = numbers(real, 2, 4), numbers(whole, 2, 4)
    assert_same(of.ops.rfft(x, [length], Tcomplex=whole), tf.signal.rfft(tf.constant(x), [length]))
    assert_same(of.ops.irfft(z, [length], Treal=real), tf.signal.irfft(tf.constant(z), [length]))


def test_empty_signals():
    compare("RFFT", numbers("float32", 0, 4), [4])
    compare("RFFT", numbers("float32", 2, 0), [0])
    compare("IRFFT", numbers("complex64", 0, 3), [4])
    assert_same(of.ops.rfft(numbers("float32", 2, 0), [4]), np.zeros((2, 3), np.complex64))
    assert_same(of.ops.irfft(numbers("complex64", 2, 0), [4]), np.zeros((2, 4), np.float32))


def test_nan_spreads_along_its_row():
    compare("FFT", np.complex64([[1, np.nan, 2, 3], [1, 2, 3, 4]]))
    compare("RFFT", np.float32([[1, np.nan, 2, 3], [1, 2, 3, 4]]), [4])


def test_refusals():
    assert "differ in precision" in str(both_refuse("RFFT", numbers("float64", 4), [4]))
    assert "differ in precision" in str(both_refuse("IRFFT", numbers("complex128", 3), [4]))
    both_refuse("RFFT", numbers("float32", 4), [2, 2])
    both_refuse("RFFT", numbers("float32"), [1])
    with pytest.raises(of.ValidationError, match="must not be negative"):
        of.ops.rfft([1.0], [-1])
