"""TensorFlow's gradient of `loss` assumes that each row of labels sums to 1, and ours does not."""

import numpy as np
import pytest
import tensorflow as tf

import opforge as of
from tensorflow_comparison import (
    FLOATS,
    NUMERICALLY,
    assert_same,
    both_refuse,
    compare,
    random_array,
)

DENSE, SPARSE = "SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"


def logits(*shape, dtype="float32"):
    return random_array(np.random.default_rng(len(shape)), shape, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_dtypes(dtype):
    x = logits(3, 4, dtype=dtype)
    compare(DENSE, x, abs(x[::-1]), gradients=False)
    for index_type in "int32", "int64":
        compare(SPARSE, x, np.array([3, 0, 3], index_type))


@pytest.mark.parametrize("shapes", [[(3, 4), (1, 4)], [(3, 1), (3, 4)], [(0, 4)] * 2])
def test_broadcasting(shapes):
    compare(DENSE, *(logits(*shape) for shape in shapes), gradients=NUMERICALLY)


def test_labels_that_are_one_vector():
    """TensorFlow's kernel takes them, but not every graph does."""
    x, labels = logits(3, 4), abs(logits(4))
    expected = tf.raw_ops.SoftmaxCrossEntropyWithLogits(features=x, labels=labels)
    for ours, theirs in zip(of.get_op(DENSE)(x, labels), expected, strict=True):
        assert_same(ours, theirs)


def test_the_gradient_of_the_loss_for_probabilities():
    arrays = logits(3, 4), np.random.default_rng(0).dirichlet([1] * 4, 3).astype("float32")
    weights, (features, labels) = logits(3), map(tf.constant, arrays)
    with tf.GradientTape() as tape:
        tape.watch([features, labels])
        loss = tf.raw_ops.SoftmaxCrossEntropyWithLogits(features=features, labels=labels).loss
    expected = tape.gradient(loss, [features, labels], tf.constant(weights))
    found = of.grad(lambda *inputs: of.ops.sum(of.get_op(DENSE)(*inputs).loss * weights, 0), (0, 1))
    for ours, theirs in zip(found(*arrays), expected, strict=True):
        assert_same(ours, theirs)


def test_extreme_logits():
    x = np.float32([[1e4, 0, -1e4], [0, -np.inf, 1], [np.inf, 0, 1], [np.nan, 0, 1]])
    compare(DENSE, x, np.float32([[0, 0, 1]] * 4), gradients=False)
    compare(SPARSE, x[:2], np.int64([2, 0]))
    compare(SPARSE, x, np.int64([2, 1, 0, 1]), gradients=False)


def test_refusals():
    both_refuse(DENSE, logits(3), logits(3))
    both_refuse(DENSE, logits(2, 3), logits(2, 4))
    both_refuse(DENSE, logits(1, 2, 3), logits(2, 3))
    both_refuse(SPARSE, logits(2, 3), np.int64([0]))
    both_refuse(SPARSE, logits(2, 0), np.int64([0, 0]))
    for label in -1, 3:
        with pytest.raises(of.KernelError, match=rf"index {label} is outside \[0, 3\)"):
            of.get_op(SPARSE)(logits(2, 3), [0, label])
