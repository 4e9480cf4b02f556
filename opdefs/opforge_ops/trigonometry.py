"""The tangent, the inverse trigonometric functions and the hyperbolic ones.

Angles are in radians. Outside its domain a function gives NaN.
"""

from typing import Any

import opforge as of
from opforge_ops.complex_numbers import conj
from opforge_ops.library import COMPLEX, FLOATS, declare, ops
from opforge_ops.pointwise import unary


def _analytic(op: of.Op) -> of.Op:
    return unary(op, f"{FLOATS}, {COMPLEX}").saves("x")


def _one_minus_square(x: Any) -> Any:
    return ops.mul(ops.sub(1, x), ops.add_v2(1, x))  # `1 - x * x` would cancel near 1


Tan = _analytic(declare("Tan")).doc("""The tangent of `x`, which is in radians.

    >>> of.ops.tan(np.float64([0, np.pi / 4]))
    array([0., 1.])
    """)


@Tan.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.real_div(dy, conj(ops.square(ops.cos(*ctx.inputs))))


Asin = _analytic(declare("Asin")).doc("""The angle from -π/2 to π/2 whose sine is `x`.

    >>> of.ops.asin(np.float64([1, 2]))
    array([1.57079633,        nan])
    """)


@Asin.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.mul(dy, conj(ops.rsqrt(_one_minus_square(*ctx.inputs))))


Acos = _analytic(declare("Acos")).doc("""The angle from 0 to π whose cosine is `x`.

    >>> of.ops.acos(np.float64([1, -1]))
    array([0.        , 3.14159265])
    """)


@Acos.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.mul(ops.neg(dy), conj(ops.rsqrt(_one_minus_square(*ctx.inputs))))


Atan = _analytic(declare("Atan")).doc("""The angle from -π/2 to π/2 whose tangent is `x`.

    >>> of.ops.atan(np.float64([0, np.inf]))
    array([0.        , 1.57079633])
    """)


@Atan.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.real_div(dy, conj(ops.add_v2(1, ops.square(*ctx.inputs))))


Atan2 = (
    declare("Atan2")
    .attr(f"T: {{{FLOATS}}}")
    .input("y: T[...]")
    .input("x: T[...]")
    .output("z: T[...]")
    .batched()
    .saves("y", "x")
    .doc("""The angle of the point `(x, y)`, from -π to π. The gradient at the origin is 0.

    >>> of.ops.atan2(np.float64([1, -1]), -1)
    array([ 2.35619449, -2.35619449])
    """)
)


@Atan2.gradient
def _(ctx: of.GradientContext, dz: Any) -> Any:
    (y, x), (needs_y, needs_x) = ctx.inputs, ctx.needs_gradient
    scale = ops.div_no_nan(dz, ops.add_v2(ops.square(x), ops.square(y)))
    return ops.mul(scale, x) if needs_y else None, ops.mul(scale, ops.neg(y)) if needs_x else None


Sinh = _analytic(declare("Sinh")).doc("""The hyperbolic sine of `x`.

    >>> of.ops.sinh(np.float64([0, 1]))
    array([0.        , 1.17520119])
    """)


@Sinh.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.mul(dy, conj(Cosh(*ctx.inputs)))


Cosh = _analytic(declare("Cosh")).doc("""The hyperbolic cosine of `x`.

    >>> of.ops.cosh(np.float64([0, 1]))
    array([1.        , 1.54308063])
    """)


@Cosh.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.mul(dy, conj(Sinh(*ctx.inputs)))


Asinh = _analytic(declare("Asinh")).doc("""The inverse of Sinh.

    >>> of.ops.asinh(np.float64([0, 1]))
    array([0.        , 0.88137359])
    """)


@Asinh.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.real_div(dy, conj(Cosh(Asinh(*ctx.inputs))))  # `1 + x * x` could overflow


Acosh = _analytic(declare("Acosh")).doc("""The inverse of Cosh, for `x` from 1 up.

    >>> of.ops.acosh([1.0, 0.0])
    Tensor([ 0., nan], dtype=float32)
    """)


@Acosh.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    (x,) = ctx.inputs  # the root of `x * x - 1` would be on the wrong branch for some complex x
    return ops.mul(dy, conj(ops.mul(ops.rsqrt(ops.sub(x, 1)), ops.rsqrt(ops.add_v2(x, 1)))))


Atanh = _analytic(declare("Atanh")).doc("""The inverse of Tanh.

    >>> of.ops.atanh([0.0, -1.0])
    Tensor([  0., -inf], dtype=float32)
    """)


@Atanh.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.real_div(dy, conj(_one_minus_square(*ctx.inputs)))
