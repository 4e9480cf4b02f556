"""Declaring an op again frees the old one's kernels, whichever framework has called it."""

import gc
import weakref

import dask.array as da
import jax
import numpy as np
import pytest
import tensorflow as tf

import opforge as of
from jax_releases import needs_jax

X = np.ones(2, np.float32)


def jax_gradient(op):
    return jax.grad(lambda x: op(x).sum())


def tape_gradient(function):
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


USES = {
    "JAX": lambda op: op(jax.numpy.asarray(X)),
    "JAX, gradient": lambda op: jax_gradient(op)(X),
    "JAX, jit": lambda op: jax.jit(jax_gradient(op))(X),
    "TensorFlow": lambda op: op(tf.constant(X)),
    "TensorFlow, gradient": tape_gradient,
    "TensorFlow, function": lambda op: tape_gradient(tf.function(op)),
    "TensorFlow, map": lambda op: tape_gradient(lambda x: tf.vectorized_map(op, x)),
    "TensorFlow, dataset": lambda op: next(iter(tf.data.Dataset.from_tensors(X).map(op))),
    "Dask": lambda op: op(da.from_array(X)).compute(),
}


def survivors(use):
    """For each of four declarations in turn, whether its kernels are still there."""

    def declare_and_use():
        weight = np.full((), 3, np.float32)
        op = of.register_op("Scale").input("x: float[...]").output("y: float[...]")
        op.kernel(lambda x: x * weight)
        op.gradient_kernel(lambda ctx, dy: dy * weight)
        assert np.asarray(use(op)).tolist() == [3, 3]
        return weakref.ref(weight)

    weights = [declare_and_use() for _ in range(4)]
    gc.collect()
    return [weight() is not None for weight in weights]


@pytest.mark.parametrize("use", USES)
def test_only_the_last_declaration_keeps_its_kernels(use):
    assert survivors(USES[use]) == [False, False, False, True]


@needs_jax("0.7.1", "freeing a callback inside a loop")
def test_jax_keeps_the_compiled_loops_of_the_last_two():
    assert survivors(lambda op: jax.vmap(op)(X)) == [False, False, True, True]
