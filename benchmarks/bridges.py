"""A bridged call on small input, against hand-written glue around the same kernels."""

import functools
import timeit
import tracemalloc

import jax
import numpy as np
import tensorflow as tf
import torch

import opforge as of

ROUNDS, CALLS = 60, 25
X = np.random.default_rng(0).standard_normal((4, 8), np.float32)
W, EPS = np.ones(8, np.float32), 1e-5


def forward(x, w, eps):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps) * w


def backward(x, w, dy, eps):
    scale = 1 / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps)
    unit = x * scale
    dx = scale * (dy * w - unit * np.mean(dy * w * unit, axis=-1, keepdims=True))
    return dx, np.sum(dy * unit, axis=tuple(range(x.ndim - 1)))


RmsNorm = (
    of.register_op("RmsNorm")
    .attr("T: {float, double}")
    .attr("eps: float > 0 = 1e-6")
    .input("x: T[..., d]")
    .input("w: T[d]")
    .output("y: T[..., d]")
    .batched()
)
RmsNorm.kernel(forward)
RmsNorm.gradient_kernel(lambda ctx, dy, *, eps: backward(*ctx.inputs, dy, eps))


def torch_glue():
    Tensor = torch.Tensor

    @torch.library.custom_op("glue::rms_norm", mutates_args=())
    def op(x: Tensor, w: Tensor, eps: float) -> Tensor:
        return torch.from_numpy(forward(x.numpy(force=True), w.numpy(force=True), eps))

    @torch.library.custom_op("glue::rms_norm_gradient", mutates_args=())
    def gradient(x: Tensor, w: Tensor, dy: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        dx, dw = backward(*(tensor.numpy(force=True) for tensor in (x, w, dy)), eps)
        return torch.from_numpy(dx), torch.from_numpy(dw)

    def save(ctx, inputs, output):
        ctx.save_for_backward(*inputs[:2])
        ctx.eps = inputs[2]

    op.register_fake(lambda x, w, eps: torch.empty_like(x))
    gradient.register_fake(lambda x, w, dy, eps: (torch.empty_like(x), torch.empty_like(w)))
    op.register_autograd(
        lambda ctx, dy: (*gradient(*ctx.saved_tensors, dy, ctx.eps), None), setup_context=save
    )
    return op


def jax_glue():
    @functools.cache
    def callback(kernel, eps):
        return lambda *arrays: kernel(*map(np.asarray, arrays), eps)

    def like(x):
        return jax.ShapeDtypeStruct(x.shape, x.dtype)

    @functools.partial(jax.custom_vjp, nondiff_argnums=[2])
    def op(x, w, eps):
        return jax.pure_callback(callback(forward, eps), like(x), x, w)

    def gradient(eps, inputs, dy):
        return jax.pure_callback(callback(backward, eps), tuple(map(like, inputs)), *inputs, dy)

    op.defvjp(lambda x, w, eps: (op(x, w, eps), (x, w)), gradient)
    return op


def tensorflow_glue():
    def op(x, w, eps):
        @tf.custom_gradient
        def call(x, w):
            def gradient(dy):
                kernel = functools.partial(backward, eps=eps)
                dx, dw = tf.numpy_function(kernel, [x, w, dy], [x.dtype, w.dtype], stateful=False)
                return tf.ensure_shape(dx, x.shape), tf.ensure_shape(dw, w.shape)

            kernel = functools.partial(forward, eps=eps)
            y = tf.numpy_function(kernel, [x, w], x.dtype, stateful=False)
            return tf.ensure_shape(y, x.shape), gradient

        return call(x, w)

    return op


def torch_calls(op):
    plain, leaves = (
        [torch.tensor(a, requires_grad=flag) for a in (X, W)] for flag in (False, True)
    )
    dy = torch.ones(X.shape)

    def call(x, w):
        return op(x, w, EPS)

    compiled = torch.compile(call, fullgraph=True)
    return {
        "eager": lambda: call(*plain),
        "eager, with gradient": lambda: torch.autograd.grad(call(*leaves), leaves, dy),
        "compiled": lambda: compiled(*plain),
        "compiled, with gradient": lambda: torch.autograd.grad(compiled(*leaves), leaves, dy),
    }


def jax_calls(op):
    x, w = jax.device_put((X, W))

    def call(x, w):
        return op(x, w, EPS)

    both = jax.value_and_grad(lambda x, w: call(x, w).sum(), (0, 1))
    functions = {
        "eager": call,
        "eager, with gradient": both,
        "compiled": jax.jit(call),
        "compiled, with gradient": jax.jit(both),
    }
    return {name: lambda f=f: jax.block_until_ready(f(x, w)) for name, f in functions.items()}


def tensorflow_calls(op):
    x, w = tf.constant(X), tf.constant(W)

    def call(x, w):
        return op(x, w, EPS)

    def both(x, w):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            y = call(x, w)
        return y, tape.gradient(y, [x, w])

    functions = {
        "eager": call,
        "eager, with gradient": both,
        "compiled": tf.function(call),
        "compiled, with gradient": tf.function(both),
    }
    return {name: functools.partial(function, x, w) for name, function in functions.items()}


def microseconds(*calls):
    """The best time of each. They take turns, so that noise falls on all alike."""
    rounds = [[timeit.timeit(call, number=CALLS) for call in calls] for _ in range(ROUNDS)]
    return np.min(rounds, axis=0) / CALLS * 1e6


def large_input():
    addresses = []
    Double = of.register_op("Double").input("x: float[n]").output("y: float[n]")

    @Double.kernel
    def double(x):
        y = x + x
        addresses.extend(array.ctypes.data for array in (x, y))
        return y

    x = torch.ones(25 * 10**6)
    tracemalloc.start()
    y = Double(x)
    _, peak = tracemalloc.get_traced_memory()
    copies = sum(a != b for a, b in zip(addresses, (x.data_ptr(), y.data_ptr()), strict=True))
    print(f"PyTorch, 100 MB in and out: {copies} copies, {peak / 1e6:.0f} MB allocated")


if __name__ == "__main__":
    print(f"{'':<36}{'opforge':>10}{'glue':>10}{'ratio':>8}")
    for framework, calls, glue in (
        ("PyTorch", torch_calls, torch_glue),
        ("JAX", jax_calls, jax_glue),
        ("TensorFlow", tensorflow_calls, tensorflow_glue),
    ):
        bridged, glued = calls(RmsNorm), calls(glue())
        for name in bridged:
            ours, theirs = microseconds(bridged[name], glued[name])
            row = f"{framework}, {name}"
            print(f"{row:<36}{ours:>7.0f} us{theirs:>7.0f} us{ours / theirs:>8.2f}")
    large_input()
