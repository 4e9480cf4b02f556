"""Functions of one tensor, element by element. Outside its domain a function gives NaN."""

import math
from typing import Any

import opforge as of
from opforge_ops.complex_numbers import conj
from opforge_ops.library import COMPLEX, FLOATS, NUMBERS, SIGNED, declare, ops
from opforge_ops.pointwise import unary

_INEXACT = f"{FLOATS}, {COMPLEX}"
_SIGNED_NUMBERS = f"{FLOATS}, {SIGNED}, {COMPLEX}"

Neg = (
    unary(declare("Neg"), _SIGNED_NUMBERS)
    .saves()
    .linear("x")
    .doc("""Computes `-x`.

    >>> of.ops.neg([1, -2])
    Tensor([-1,  2], dtype=int32)
    """)
)


@Neg.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.neg(dy)


Abs = (
    unary(declare("Abs"), f"{FLOATS}, {SIGNED}")
    .saves("x")
    .doc("""The absolute value of `x`.

    >>> of.ops.abs([1, -2])
    Tensor([1, 2], dtype=int32)
    """)
)


@Abs.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.mul(dy, ops.sign(*ctx.inputs))


Square = (
    unary(declare("Square"), NUMBERS)
    .saves("x")
    .doc("""Computes `x * x`.

    >>> of.ops.square([3, -2])
    Tensor([9, 4], dtype=int32)
    """)
)


@Square.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.mul(ops.mul(dy, 2), conj(*ctx.inputs))


Sqrt = (
    unary(declare("Sqrt"), _INEXACT)
    .saves("y")
    .doc("""The square root of `x`.

    >>> of.ops.sqrt([4.0, -1.0])
    Tensor([ 2., nan], dtype=float32)
    """)
)


@Sqrt.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.real_div(ops.mul(dy, 0.5), conj(*ctx.outputs))


Rsqrt = (
    unary(declare("Rsqrt"), _INEXACT)
    .saves("y")
    .doc("""Computes `1 / sqrt(x)`.

    >>> of.ops.rsqrt([4.0, 0.0])
    Tensor([0.5, inf], dtype=float32)
    """)
)


@Rsqrt.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    y = conj(*ctx.outputs)
    return ops.mul(ops.mul(ops.mul(dy, -0.5), y), ops.square(y))


Reciprocal = (
    unary(declare("Reciprocal"), _SIGNED_NUMBERS)
    .saves("y")
    .doc("""Computes `1 / x`. As in TensorFlow, integers have no kernel.

    >>> of.ops.reciprocal([2.0, 0.0])
    Tensor([0.5, inf], dtype=float32)
    """)
)


@Reciprocal.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.mul(ops.neg(dy), ops.square(conj(*ctx.outputs)))


Exp = (
    unary(declare("Exp"), _INEXACT)
    .saves("y")
    .doc("""Computes `e ** x`.

    >>> of.ops.exp([0.0, 100.0])
    Tensor([ 1., inf], dtype=float32)
    """)
)


@Exp.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.mul(dy, conj(*ctx.outputs))


Expm1 = (
    unary(declare("Expm1"), _INEXACT)
    .saves("x")
    .doc("""Computes `exp(x) - 1`, accurately for small `x`.

    >>> of.ops.expm1(1e-20)
    Tensor(1.e-20, dtype=float32)
    """)
)


@Expm1.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.mul(dy, conj(ops.exp(*ctx.inputs)))


Log = (
    unary(declare("Log"), _INEXACT)
    .saves("x")
    .doc("""The natural logarithm of `x`.

    >>> of.ops.log([1.0, 0.0])
    Tensor([  0., -inf], dtype=float32)
    """)
)


@Log.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.real_div(dy, conj(*ctx.inputs))


Log1p = (
    unary(declare("Log1p"), _INEXACT)
    .saves("x")
    .doc("""Computes `log(1 + x)`, accurately for small `x`.

    >>> of.ops.log1p(1e-20)
    Tensor(1.e-20, dtype=float32)
    """)
)


@Log1p.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.real_div(dy, ops.add_v2(1, conj(*ctx.inputs)))


Sin = (
    unary(declare("Sin"), _INEXACT)
    .saves("x")
    .doc("""The sine of `x`, which is in radians.

    >>> of.ops.sin([0.0, np.pi / 2])
    Tensor([0., 1.], dtype=float32)
    """)
)


@Sin.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.mul(dy, conj(ops.cos(*ctx.inputs)))


Cos = (
    unary(declare("Cos"), _INEXACT)
    .saves("x")
    .doc("""The cosine of `x`, which is in radians.

    >>> of.ops.cos([0.0, np.pi])
    Tensor([ 1., -1.], dtype=float32)
    """)
)


@Cos.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.mul(ops.neg(dy), conj(ops.sin(*ctx.inputs)))


Tanh = (
    unary(declare("Tanh"), _INEXACT)
    .saves("y")
    .doc("""The hyperbolic tangent of `x`.

    >>> of.ops.tanh([0.0, -np.inf])
    Tensor([ 0., -1.], dtype=float32)
    """)
)


@Tanh.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.mul(dy, ops.sub(1, ops.square(conj(*ctx.outputs))))


Erf = (
    unary(declare("Erf"), FLOATS)
    .saves("x")
    .doc("""The error function of `x`.

    >>> of.ops.erf(np.float64([0, 1]))
    array([0.        , 0.84270079])
    """)
)

Erfc = (
    unary(declare("Erfc"), FLOATS)
    .saves("x")
    .doc("""Computes `1 - erf(x)`, accurately for large `x`.

    >>> of.ops.erfc(np.float64([0, 10]))
    array([1.00000000e+00, 2.08848758e-45])
    """)
)


@Erf.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.mul(dy, _erf_slope(*ctx.inputs))


@Erfc.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.mul(ops.neg(dy), _erf_slope(*ctx.inputs))


def _erf_slope(x: Any) -> Any:
    return ops.mul(2 / math.sqrt(math.pi), ops.exp(ops.neg(ops.square(x))))


Sign = (
    unary(declare("Sign"), _SIGNED_NUMBERS)
    .not_differentiable()
    .saves()
    .doc("""Computes `x / abs(x)`, or 0 where `x` is 0.

    As in TensorFlow and JAX, it counts as a constant even for complex values. To differentiate
    those, divide by `abs(x)` instead.

    >>> of.ops.sign([-3, 0, 5])
    Tensor([-1,  0,  1], dtype=int32)
    """)
)


Floor = (
    unary(declare("Floor"), FLOATS)
    .not_differentiable()
    .saves()
    .doc("""Rounds down to a whole number.

    >>> of.ops.floor([1.5, -1.5])
    Tensor([ 1., -2.], dtype=float32)
    """)
)

Ceil = (
    unary(declare("Ceil"), FLOATS)
    .not_differentiable()
    .saves()
    .doc("""Rounds up to a whole number.

    >>> of.ops.ceil([1.5, -1.5])
    Tensor([ 2., -1.], dtype=float32)
    """)
)

Round = (
    unary(declare("Round"), _SIGNED_NUMBERS)
    .not_differentiable()
    .saves()
    .doc("""Rounds to the nearest whole number, and at a tie to the even one.

    >>> of.ops.round([0.5, 1.5, 2.6])
    Tensor([0., 2., 3.], dtype=float32)
    """)
)

Rint = (
    unary(declare("Rint"), FLOATS)
    .not_differentiable()
    .saves()
    .doc("""The same as Round, for floats alone.

    >>> of.ops.rint([0.5, 1.5, 2.6])
    Tensor([0., 2., 3.], dtype=float32)
    """)
)
