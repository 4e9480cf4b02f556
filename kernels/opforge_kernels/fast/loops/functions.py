"""Elementary functions of vectors, good to a few units in the last place.

LLVM would call the C library for one lane at a time. The polynomials are fitted on import.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from opforge_kernels.fast.loops.vectors import (
    Vector,
    absolute,
    copysign,
    exponent,
    fma,
    mantissa,
    polynomial,
    power_of_two,
    where,
)
from opforge_kernels.fast.native.compiler import inline


def _fit(
    function: Callable[[float], float], low: float, high: float, degree: int
) -> tuple[np.float32, ...]:
    series = Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return tuple(series.convert(kind=Polynomial).coef[::-1].astype(np.float32))


_LOG_2, _ROOT_2 = math.log(2), math.sqrt(2)
_LOG_2_HIGH = 355 / 512  # so few bits that its product with an exponent is exact
_LOG_2_LOW = _LOG_2 - _LOG_2_HIGH
_EXPM1 = _fit(lambda x: math.expm1(x) / x, -0.35, 0.35, 5)
_ATANH = _fit(lambda square: 2 * math.atanh(square**0.5) / square**0.5, 0, 1 / 9, 4)
_ERF = _fit(lambda square: math.erf(square**0.5) / square**0.5, 0, 1, 6)
_EXP2 = _fit(math.exp2, -0.5, 0.5, 5)
_LOG2_TAIL = _fit(lambda x: math.log2(math.erfc(x / _ROOT_2) / 2), 0, 5.5, 10)
_LOG_ERFC = _fit(lambda x: math.log(math.erfc(x + 1)), 0, 3, 8)


@inline
def at_least(x: Vector, bound: Vector) -> Vector:
    """NaN in `x` stays, and NaN in `bound` is passed over."""
    return where(x < bound, bound, x)


@inline
def at_most(x: Vector, bound: Vector) -> Vector:
    return where(x > bound, bound, x)


@inline
def _rounded(x: Vector) -> Vector:
    return (x + 1.5 * 2.0**23) - 1.5 * 2.0**23


@inline
def exp(x: Vector) -> Vector:
    vanishes = x < -104  # set aside, since some CPUs are very slow to underflow
    x = where(vanishes, 0, at_most(x, 89))
    n = _rounded(x * (1 / _LOG_2))
    rest = fma(n, -_LOG_2_LOW, fma(n, -_LOG_2_HIGH, x))
    half = _rounded(n * 0.5)  # 2 ** n itself may be out of range
    y = fma(rest, polynomial(rest, _EXPM1), 1) * power_of_two(half) * power_of_two(n - half)
    return where(vanishes, 0, y)


@inline
def exp_of_negative(x: Vector) -> Vector:
    """In fewer steps than `exp`, since the power of two stays in range when it is 2**64 higher."""
    vanishes = x < -104
    x = where(vanishes, 0, x)
    n = _rounded(x * (1 / _LOG_2))
    rest = fma(n, -_LOG_2_LOW, fma(n, -_LOG_2_HIGH, x))
    y = fma(rest, polynomial(rest, _EXPM1), 1) * power_of_two(n + 64)
    return y * where(vanishes, 0, 2.0**-64)


@inline
def _exp2(x: Vector) -> Vector:
    """For `x` from -126 to 127."""
    n = _rounded(x)
    return polynomial(x - n, _EXP2) * power_of_two(n)


@inline
def _expm1_of_negative(x: Vector) -> Vector:
    return where(x > -0.35, x * polynomial(x, _EXPM1), exp(x) - 1)


@inline
def _log1p_of_small(x: Vector) -> Vector:
    """For `x` from -1/2 to 1."""
    ratio = x / (2 + x)
    return ratio * polynomial(ratio * ratio, _ATANH)


@inline
def log(x: Vector) -> Vector:
    is_tiny = x < 2.0**-126
    normal = where(is_tiny, x * 2.0**24, x)
    fraction, n = mantissa(normal), exponent(normal) - where(is_tiny, 24, 0)
    is_high = fraction > _ROOT_2
    fraction, n = where(is_high, fraction * 0.5, fraction), where(is_high, n + 1, n)
    y = fma(n, _LOG_2_HIGH, fma(n, _LOG_2_LOW, _log1p_of_small(fraction - 1)))
    return where(x > 0, where(x < np.inf, y, x), where(x == 0, -np.inf, np.nan))


@inline
def tanh(x: Vector) -> Vector:
    fall = _expm1_of_negative(absolute(x) * -2)
    return copysign(fall / (fall + 2), x)


@inline
def erf(x: Vector) -> Vector:
    size = absolute(x)
    tail = 1 - exp(polynomial(at_most(size, 4) - 1, _LOG_ERFC))
    return where(size < 1, x * polynomial(x * x, _ERF), copysign(tail, x))


@inline
def gelu(x: Vector) -> Vector:
    """Beyond 5.5, the normal distribution's tail is too small to change a 1."""
    size = absolute(x)
    tail = where(size > 5.5, 0, _exp2(polynomial(size, _LOG2_TAIL)))
    return x * where(x < 0, tail, 1 - tail)


@inline
def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(x * -1))


@inline
def relu(x: Vector) -> Vector:
    return at_least(x, 0)


@inline
def relu6(x: Vector) -> Vector:
    return at_most(relu(x), 6)


@inline
def elu(x: Vector) -> Vector:
    return relu(x) + _expm1_of_negative(at_most(x, 0))


@inline
def softplus(x: Vector) -> Vector:
    small = exp(absolute(x) * -1)
    return relu(x) + where(small < 2.0**-24, small, _log1p_of_small(small))
