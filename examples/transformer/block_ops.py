"""The two custom ops of the transformer block, and the data that it is trained on.

Neither op says anything about autocast, compilers or sharding.
"""

import numpy as np

import opforge as of

RmsNorm = (
    of.register_op("RmsNorm")
    .attr("T: {float, double}")
    .attr("eps: float > 0 = 1e-6")
    .input("x: T[..., d]")
    .input("w: T[d]")
    .output("y: T[..., d]")
    .batched()
    .saves("x", "w")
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


SwiGlu = (
    of.register_op("SwiGlu")
    .attr("T: {bfloat16, float, double}")
    .input("gate: T[..., d]")
    .input("x: T[..., d]")
    .output("y: T[..., d]")
    .batched()
)


@SwiGlu.kernel(library="array_api")
def swi_glu(gate, x, *, xp):
    return gate / (1 + xp.exp(-gate)) * x


BATCH, LENGTH, WIDTH, HEADS, HIDDEN = 4, 6, 16, 2, 32
STEPS, RATE = 5, 0.1

_random = np.random.default_rng(0)
X = _random.standard_normal((BATCH, LENGTH, WIDTH), np.float32)
TARGET = np.roll(X, 1, axis=1)
_SHAPES = {
    "qkv": (WIDTH, 3 * WIDTH),
    "out": (WIDTH, WIDTH),
    "gate": (WIDTH, HIDDEN),
    "up": (WIDTH, HIDDEN),
    "down": (HIDDEN, WIDTH),
}
WEIGHTS = {k: _random.standard_normal(x, np.float32) / x[0] ** 0.5 for k, x in _SHAPES.items()}
WEIGHTS |= {name: np.ones(WIDTH, np.float32) for name in ("before", "after", "last")}
