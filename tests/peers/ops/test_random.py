"""Random ops draw from TensorFlow's distributions, and refuse what it refuses."""

import numpy as np
import pytest
import tensorflow as tf

import opforge as of
from tensorflow_comparison import FLOATS, both_refuse

COUNT = 50_000


def assert_same_distribution(name, *inputs, **attrs):
    """By the Kolmogorov-Smirnov distance, which two fair samples exceed once in a million."""
    names = [arg.name for arg in of.get_op(name).op_def.inputs]
    ours = np.asarray(of.get_op(name)(*inputs, seed=1, **attrs))
    theirs = getattr(tf.raw_ops, name)(**dict(zip(names, inputs, strict=True)), seed=1, **attrs)
    theirs = theirs.numpy()
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    for a, b in zip(*(np.sort(x.astype(np.float64)) for x in (ours, theirs)), strict=True):
        distance = abs(a.searchsorted(a, "right") - b.searchsorted(a, "right")).max() / COUNT
        assert distance < 0.017


@pytest.mark.parametrize("name", ["RandomUniform", "RandomStandardNormal"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_floats(name, dtype):
    assert_same_distribution(name, [2, COUNT], dtype=dtype)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers(dtype):
    for low, high in (-3, 4), (5, 6), (np.iinfo(dtype).min, np.iinfo(dtype).max):
        assert_same_distribution("RandomUniformInt", [1, COUNT], dtype(low), dtype(high))


def test_classes():
    logits = np.float32([[0, 1, 2, 0], [1000, -np.inf, 999, 0], [np.nan, 0, np.inf, 1]])
    assert_same_distribution("Multinomial", logits, COUNT, output_dtype="int32")


def test_refusals():
    assert "less than maxval" in str(both_refuse("RandomUniformInt", [2], 3, 3))
    both_refuse("RandomUniformInt", [2], [0], [3])
    both_refuse("RandomUniform", 2, dtype="float32")
    both_refuse("RandomStandardNormal", [-1], dtype="float32")
    both_refuse("Multinomial", np.zeros((2, 0), np.float32), 1)
    both_refuse("Multinomial", np.zeros((2, 1), np.float32), -1)
