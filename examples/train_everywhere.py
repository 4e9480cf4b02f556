"""Declare RmsNorm once, and train it in PyTorch, JAX and TensorFlow."""

import jax
import numpy as np
import tensorflow as tf
import torch

import opforge as of

RmsNorm = (
    of.register_op("RmsNorm")
    .attr("T: {float, double}")
    .attr("eps: float > 0 = 1e-6")
    .input("x: T[..., d]")
    .input("w: T[d]")
    .output("y: T[..., d]")
    .batched()
)


@RmsNorm.kernel
def rms_norm(x, w, *, eps):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps) * w


@RmsNorm.gradient_kernel
def rms_norm_grad(ctx, dy, *, eps):
    x, w = ctx.inputs
    scale = 1 / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps)
    unit = x * scale
    dx = scale * (dy * w - unit * np.mean(dy * w * unit, axis=-1, keepdims=True))
    return dx, np.sum(dy * unit, axis=tuple(range(x.ndim - 1)))


# The model is RmsNorm(X @ a, w), so that both of the op's gradients are in play.
STEPS, RATE = 5, 1.0
X, A = (np.random.default_rng(n).standard_normal((n, 8), np.float32) for n in (32, 8))
W = np.ones(8, np.float32)
TARGET = RmsNorm(X, np.linspace(0.5, 2, 8, dtype=np.float32))


def train_in_torch():
    x, target = torch.tensor(X), torch.tensor(TARGET)
    a, w = (torch.nn.Parameter(torch.tensor(start)) for start in (A, W))
    optimizer = torch.optim.SGD([a, w], lr=RATE)
    for _ in range(STEPS):
        loss = ((RmsNorm(x @ a, w) - target) ** 2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def train_in_jax():
    @jax.jit
    @jax.value_and_grad
    def loss_and_gradients(parameters):
        a, w = parameters
        return ((RmsNorm(X @ a, w) - TARGET) ** 2).mean()

    parameters = A, W
    for _ in range(STEPS):
        loss, gradients = loss_and_gradients(parameters)
        parameters = jax.tree.map(lambda value, slope: value - RATE * slope, parameters, gradients)
        yield float(loss)


def train_in_tensorflow():
    a, w = tf.Variable(A), tf.Variable(W)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((RmsNorm(X @ a, w) - TARGET) ** 2)
        for variable, slope in zip([a, w], tape.gradient(loss, [a, w]), strict=True):
            variable.assign_sub(RATE * slope)
        return loss

    for _ in range(STEPS):
        yield float(step())


if __name__ == "__main__":
    trainers = {"PyTorch": train_in_torch, "JAX": train_in_jax, "TensorFlow": train_in_tensorflow}
    for name, train in trainers.items():
        print(f"{name:<12}", *(f"{loss:.4f}" for loss in train()))
