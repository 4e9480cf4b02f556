"""An op with an array API kernel, against the same formula written in each framework."""

import sys
import timeit

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
import torch
from _timing import race, report, start

import opforge as of

SHAPES, EPS = [(4, 8), (1024, 1024)], 1e-6

RmsNorm = (
    of.register_op("RmsNorm")
    .attr("T: {float, double}")
    .attr("eps: float > 0 = 1e-6")
    .input("x: T[..., d]")
    .input("w: T[d]")
    .output("y: T[..., d]")
    .batched()
)


@RmsNorm.kernel(library="array_api")
def rms_norm(x, w, *, eps, xp):
    return x * w / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + eps)


def with_op(x, w):
    return RmsNorm(x, w)


def in_jax(x, w):
    return x * w / jnp.sqrt(jnp.mean(x * x, axis=-1, keepdims=True) + EPS)


def in_tensorflow(x, w):
    return x * w / tf.sqrt(tf.reduce_mean(x * x, axis=-1, keepdims=True) + EPS)


def in_torch(x, w):
    return x * w / torch.sqrt(torch.mean(x * x, dim=-1, keepdim=True) + EPS)


def jax_jit(function, arrays, with_gradient):
    both = jax.value_and_grad(lambda x, w: function(x, w).sum(), (0, 1))
    compiled, inputs = jax.jit(both if with_gradient else function), list(map(jnp.asarray, arrays))
    return lambda: jax.block_until_ready(compiled(*inputs))


def tf_function(function, arrays, with_gradient):
    def both(x, w):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            y = function(x, w)
        return y, tape.gradient(y, [x, w])

    compiled, inputs = (
        tf.function(both if with_gradient else function),
        list(map(tf.constant, arrays)),
    )
    return lambda: compiled(*inputs)


def torch_eager(function, arrays, with_gradient):
    x, w = (torch.tensor(array, requires_grad=with_gradient) for array in arrays)
    if with_gradient:
        return lambda: torch.autograd.grad(function(x, w).sum(), (x, w))
    return lambda: function(x, w)


def torch_compile(function, arrays, with_gradient):
    return torch_eager(
        torch.compile(function, fullgraph=True, dynamic=False), arrays, with_gradient
    )


def compare(work, ours, theirs):
    for found, expected in zip(*map(jax.tree.leaves, (ours(), theirs())), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)
    number = max(1, int(0.005 / (timeit.timeit(theirs, number=10) / 10)))
    report(work, *race(ours, theirs, number=number, rounds=100))


def chain(multiply, add, tanh):
    """Of 20 small ops."""

    def function(x, w):
        for _ in range(5):
            x = tanh(add(multiply(x, w), multiply(x, x)))
        return x

    return function


RUNNERS = {
    "jax.jit": (jax_jit, in_jax),
    "tf.function": (tf_function, in_tensorflow),
    "torch.compile": (torch_compile, in_torch),
    "PyTorch eager": (torch_eager, in_torch),
}

if __name__ == "__main__":
    start()
    random = np.random.default_rng(0)
    for name, (runner, formula) in RUNNERS.items():
        for shape in SHAPES if name in (sys.argv[1:] or RUNNERS) else ():
            arrays = [random.standard_normal(size, np.float32) for size in (shape, shape[-1:])]
            for with_gradient in False, True:
                work = f"{name}, {shape[0]} x {shape[1]}{', with gradient' * with_gradient}"
                compare(work, *(runner(f, arrays, with_gradient) for f in (with_op, formula)))
    arrays = [random.standard_normal((4, 8), np.float32)] * 2
    chains = chain(of.ops.mul, of.ops.add_v2, of.ops.tanh), chain(jnp.multiply, jnp.add, jnp.tanh)
    compare("jax.jit, 20 standard ops", *(jax_jit(f, arrays, False) for f in chains))
