"""Ops that the tests of every bridge share. Each function declares a new one."""

import numpy as np
from array_api_compat import array_namespace

import opforge as of
from declaring import declare

ops = of.ops


def rms(x, w, eps=1e-6):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps) * w


def rms_gradients(x, w, dy, eps=1e-6):
    scale = 1 / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps)
    unit = x * scale
    dx = scale * (dy * w - unit * np.mean(dy * w * unit, axis=-1, keepdims=True))
    return dx, (dy * unit).sum(axis=tuple(range(x.ndim - 1)))


def rms_norm(gradient="kernel", calls=None):
    """Its gradient is a "kernel", made of "ops", or None. `calls` gets each call's shape."""
    op = declare(
        name="RmsNorm",
        attrs=["T: {bfloat16, float, double}", "eps: float > 0 = 1e-6"],
        inputs=["x: T[..., d]", "w: T[d]"],
        outputs=["y: T[..., d]"],
    ).batched()

    @op.kernel
    def forward(x, w, *, eps):
        assert type(x) is type(w) is np.ndarray
        if calls is not None:
            calls.append(x.shape)
        return rms(x.astype(float), w.astype(float), eps).astype(x.dtype)

    def on_arrays(ctx, dy, *, eps):
        wide = [array.astype(float) for array in (*ctx.inputs, dy)]
        return tuple(result.astype(dy.dtype) for result in rms_gradients(*wide, eps))

    def of_ops(ctx, dy, *, eps):
        x, w = ctx.inputs
        scale = ops.rsqrt(ops.add_v2(ops.mean(x * x, -1, keep_dims=True), eps))
        unit = x * scale
        dx = scale * (dy * w - unit * ops.mean(dy * w * unit, -1, keep_dims=True))
        return dx, ops.sum(dy * unit, list(range(of.shape_of(x).rank - 1)))

    if gradient == "kernel":
        op.gradient_kernel(on_arrays)
    elif gradient == "ops":
        op.gradient(of_ops)
    return op


KINDS = ("numpy", "torch", "array_api", "rule", "decomposition")


def affine(kind="numpy", calls=None, batched=True, saves=None):
    """`tanh(x) * w`, by each of the KINDS of kernel and gradient. `calls` gets the shape of `x`."""
    op = declare(
        name="Affine",
        attrs=["T: {bfloat16, float, double}"],
        inputs=["x: T[..., d]", "w: T[d]"],
        outputs=["y: T[..., d]"],
    )
    if batched:
        op.batched()
    if saves:
        op.saves(*saves)
    if kind == "decomposition":
        op.decomposition(lambda x, w: ops.tanh(x) * w)
        return op

    def tanh(x):
        return array_namespace(x).tanh(x)

    @op.kernel(library="numpy" if kind == "rule" else kind)
    def forward(x, w):
        if calls is not None:
            calls.append(tuple(x.shape))
        return tanh(x) * w

    def backward(ctx, dy, tanh=tanh):
        x, w = ctx.inputs
        y = tanh(x)
        dx, dw = dy * w * (1 - y * y), dy * y
        axes = tuple(range(len(x.shape) - 1))
        return dx, ops.sum(dw, list(axes)) if kind == "rule" else dw.sum(axes) if axes else dw

    if kind == "rule":
        op.gradient(lambda ctx, dy: backward(ctx, dy, ops.tanh))
    elif kind != "array_api":
        op.gradient_kernel(lambda ctx, dy: backward(ctx, dy), library=kind)
    return op


def pointwise(kernel, *attrs, name="My", types="type"):
    op = declare(
        name=name, attrs=[f"T: {types}", *attrs], inputs=["x: T[...]"], outputs=["y: T[...]"]
    )
    op.batched().kernel(kernel)
    return op


def exp():
    """Its gradient uses its output, which a second derivative must follow too."""
    op = pointwise(lambda x: np.exp(x), name="MyExp")
    op.gradient(lambda ctx, dy: ops.mul(dy, ctx.outputs[0]))
    return op


def statistics():
    """A list in, and a list, a float and an int out."""
    op = declare(
        name="Statistics",
        attrs=["N: int >= 1", "T: {float, double}"],
        inputs=["values: N * T[n]"],
        outputs=["squares: N * T[n]", "total: T[]", "count: int32[]"],
    )

    @op.kernel
    def forward(values):
        return [x * x for x in values], np.sum(values), np.int32(np.size(values))

    @op.gradient_kernel
    def backward(ctx, d_squares, d_total, d_count):
        return [2 * x * dy + d_total for x, dy in zip(ctx.inputs[0], d_squares, strict=True)]

    return op


def positives():
    """The size of its output depends on the data."""
    op = declare(name="Positives", inputs=["x: float[_]"], outputs=["y: float[_]"])
    op.kernel(lambda x: x[x > 0])
    return op


def counter():
    op = declare(name="Counter", inputs=["x: float[]"], outputs=["y: float[]"]).stateful()
    seen = []

    @op.kernel
    def count(x):
        seen.append(float(x))
        return np.float32(len(seen))

    return op, seen


def accumulate():
    op = declare(name="Accumulate", inputs=["total: Ref(float[n])", "x: float[n]"])

    @op.kernel
    def add(total, x):
        total += x

    return op


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)
