"""Erf and Erfc: the library's own, or else formulas that are accurate to double precision."""

import math

from opforge_kernels.array_api.base import ARRAY_API, Array, Namespace, widened
from opforge_kernels.array_api.extensions import extension
from opforge_ops.elementwise import Erf, Erfc

_NEAR = 0.5
"""The series serves below this, and the integral from here on."""
_TERMS = 13
_STEP = 0.5


@Erf.kernel(**ARRAY_API)
@widened
def erf(x: Array, *, xp: Namespace) -> Array:
    if own := extension(xp, "erf"):
        return own(x)
    return xp.where(xp.abs(x) < _NEAR, _series(x), xp.sign(x) * (1 - _integral(xp, xp.abs(x))))


@Erfc.kernel(**ARRAY_API)
@widened
def erfc(x: Array, *, xp: Namespace) -> Array:
    if own := extension(xp, "erfc"):
        return own(x)
    tail = _integral(xp, xp.abs(x))
    return xp.where(xp.abs(x) < _NEAR, 1 - _series(x), xp.where(x < 0, 2 - tail, tail))


def _series(x: Array) -> Array:
    """erf, by its Taylor series at 0."""
    square, total = x * x, 0.0
    for n in reversed(range(_TERMS)):
        total = 1 / (math.factorial(n) * (2 * n + 1)) - square * total
    return 2 / math.sqrt(math.pi) * x * total


def _integral(xp: Namespace, x: Array) -> Array:
    """erfc(x) = x / π * exp(-x²) * ∫ exp(-t²) / (t² + x²) dt, by the trapezoidal rule."""
    x = xp.minimum(x, 30.0)  # the result is 0 by then, and infinity would give NaN
    square = x * x
    knots = (n * _STEP for n in range(1, _TERMS))
    total = 1 / square + sum(2 * math.exp(-t * t) / (t * t + square) for t in knots)
    # The rule is off by the residue at the pole, while that is close to the real axis.
    pole = xp.where(x < math.pi / _STEP, 2 / xp.expm1(2 * math.pi / _STEP * x), 0.0)
    return _STEP / math.pi * x * total * xp.exp(-square) - pole
