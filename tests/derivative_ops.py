"""The op `x**3 * w` with every combination of rules, and others that tests of derivatives share."""

import numpy as np

import opforge as of
from declaring import declare

ops = of.ops


def cubic(x, w):
    return x * x * x * w


def _backward(ctx, dy):
    x, w = ctx.inputs
    return 3 * x * x * w * dy, x * x * x * dy


def _forward(ctx, dx, dw):
    x, w = ctx.inputs
    return 3 * x * x * w * dx + x * x * x * dw


def _second(ctx, cx, cw):
    x, w, _, dy = ctx.inputs
    slope = 3 * x * x
    dx = (6 * x * w * cx + slope * cw) * dy
    return dx, slope * cx * dy, None, slope * w * cx + x * x * x * cw


def _from_residual(ctx, dy):
    (x, w), (square,) = ctx.inputs, ctx.residuals
    square = square.value if isinstance(square, of.Handle) else square
    return square * w * dy * 3, square * x * dy


def _forward_from_residual(ctx, dx, dw):
    (x, w), (square,) = ctx.inputs, ctx.residuals
    square = square.value if isinstance(square, of.Handle) else square
    return square * (3 * w * dx + x * dw)


def cubic_op(*rules, saves=None, residual=None):
    op = declare(name="Cubic", inputs=["x: float[n]", "w: float[n]"], outputs=["y: float[n]"])
    if saves is not None:
        op.saves(*saves)
    if residual:
        box = of.Handle if residual == "resource" else np.asarray
        op.residual(f"square: {residual}").kernel(lambda x, w: (cubic(x, w), box(x * x)))
    else:
        op.kernel(cubic)
    functions = {
        "gradient": _from_residual if residual else _backward,
        "gradient_kernel": _from_residual if residual else _backward,
        "jvp_kernel": _forward_from_residual if residual else _forward,
        "decomposition": cubic,
    }
    for rule in rules:
        if rule in functions:
            getattr(op, rule)(functions[rule])
        else:
            getattr(op.gradient_op, rule.removeprefix("second "))(_second)
    return op


def bilinear(x, w):
    return (x * w)[::-1]


def bilinear_op(saves=None):
    op = declare(name="Bilinear", inputs=["x: float[n]", "w: float[n]"], outputs=["y: float[n]"])
    op.linear("x", "w")
    (op if saves is None else op.saves(*saves)).kernel(bilinear)
    op.gradient_kernel(lambda ctx, dy: (dy[::-1] * ctx.inputs[1], dy[::-1] * ctx.inputs[0]))
    return op


XW = {"saves": ("x", "w")}
FIRST, FORWARD, SECOND = {"reverse"}, {"reverse", "forward"}, {"reverse", "forward", "second"}
RULES = {
    "rule": (lambda: cubic_op("gradient", **XW), SECOND),
    "kernel": (lambda: cubic_op("gradient_kernel", **XW), FIRST),
    "jvp kernel": (lambda: cubic_op("jvp_kernel"), {"forward"}),
    "both kernels": (lambda: cubic_op("gradient_kernel", "jvp_kernel", **XW), FORWARD),
    "decomposition": (lambda: cubic_op("decomposition", **XW), SECOND),
    "kernel and decomposition": (lambda: cubic_op("gradient_kernel", "decomposition"), SECOND),
    "all three": (lambda: cubic_op("gradient_kernel", "jvp_kernel", "decomposition", **XW), SECOND),
    "second rule": (lambda: cubic_op("gradient_kernel", "second gradient"), SECOND),
    "second rule, jvp kernel": (
        lambda: cubic_op("gradient_kernel", "jvp_kernel", "second gradient", **XW),
        SECOND,
    ),
    "residual": (lambda: cubic_op("gradient_kernel", residual="float[n]", **XW), FIRST),
    "residual in a rule": (lambda: cubic_op("gradient", residual="float[n]", **XW), FORWARD),
    "residual and decomposition": (
        lambda: cubic_op("gradient", "decomposition", residual="float[n]", **XW),
        SECOND,
    ),
    "linear": (lambda: bilinear_op(**XW), SECOND),
}
"""How to make each op, and the derivatives that it has."""


def formula_of(name):
    return (lambda x, w: ops.reverse_v2(x * w, [0])) if name == "linear" else cubic


def dropout():
    op = declare(name="Dropout", inputs=["x: float[...]"], outputs=["y: float[...]"])
    op.residual("mask: bool[...]").saves().stateful().linear("x")
    random = np.random.default_rng(0)

    @op.kernel
    def forward(x):
        mask = random.random(x.shape) < 0.5
        return x * mask * np.float32(2), mask

    op.gradient_kernel(lambda ctx, dy: dy * ctx.residuals[0] * np.float32(2))
    return op


def twice_and_root():
    """The second output's derivative is infinite at 0."""
    op = declare(name="Pair", inputs=["x: float[n]"], outputs=["a: float[n]", "b: float[n]"])
    op.kernel(lambda x: (2 * x, np.sqrt(x)))
    op.decomposition(lambda x: (x * 2, ops.sqrt(x)))
    return op


def twist():
    """`z * z * r`, of a complex and a real input, and its squared size."""
    op = declare(
        name="Twist",
        inputs=["z: complex64[n]", "r: float[n]"],
        outputs=["y: complex64[n]", "size: float[n]"],
    )
    op.kernel(lambda z, r: (z * z * r, np.abs(z) ** 2))

    @op.gradient_kernel
    def backward(ctx, dy, dsize):
        z, r = ctx.inputs
        return dy * np.conj(2 * z * r) + 2 * z * dsize, (dy * np.conj(z * z)).real

    @op.jvp_kernel
    def forward(ctx, dz, dr):
        z, r = ctx.inputs
        return 2 * z * r * dz + z * z * dr, 2 * (np.conj(z) * dz).real

    return op
