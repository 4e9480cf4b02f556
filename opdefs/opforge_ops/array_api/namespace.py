"""Functions that have no standard op, as formulas that are accurate for every real number.

Each branch of a choice gets a harmless input where it is not taken. Otherwise its infinite
derivative would meet a zero, and make the gradient NaN.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from opforge.array_api import REAL_FLOATING, Array, Namespace

_Formula = Callable[[Array], Array]


def _real(formula: Callable[[Any, Array], Array]) -> Callable[[Any, Any], Array]:
    @functools.wraps(formula)
    def function(xp: Namespace, x: Any, /) -> Array:
        name, operand = formula.__name__, xp._operand(x)
        if isinstance(operand, Array) and operand.element_type.kind == "complex":
            raise xp.backend.refusal(f"xp.{name} of {operand.element_type}")
        return xp._widely(name, REAL_FLOATING, functools.partial(formula, xp), operand)

    return function


class OpsNamespace(Namespace):
    @_real
    def tan(self, x: Array) -> Array:
        return self.sin(x) / self.cos(x)

    @_real
    def expm1(self, x: Array) -> Array:
        def near_zero(x: Array) -> Array:
            t = self.tanh(x / 2)
            return 2 * t / (1 - t)

        return self._piecewise(x, abs(x) < 1, near_zero, lambda x: self.exp(x) - 1)

    @_real
    def sinh(self, x: Array) -> Array:
        def near_zero(x: Array) -> Array:
            t = self.tanh(x / 2)
            return 2 * t / (1 - self.square(t))

        def far(x: Array) -> Array:
            return self._half_exp(x) - self._half_exp(-x)

        return self._piecewise(x, abs(x) < 1, near_zero, far)

    @_real
    def cosh(self, x: Array) -> Array:
        def near_zero(x: Array) -> Array:  # where the gradients of two exponentials would cancel
            square = self.square(self.tanh(x / 2))
            return (1 + square) / (1 - square)

        def far(x: Array) -> Array:
            return self._half_exp(x) + self._half_exp(-x)

        return self._piecewise(x, abs(x) < 1, near_zero, far)

    @_real
    def asinh(self, x: Array) -> Array:
        def moderate(x: Array) -> Array:
            square = self.square(x)
            return self.log1p(x + square / (1 + self.sqrt(1 + square)))

        is_negative = x < 0  # not through abs, which has no slope at 0
        size = self.where(is_negative, -x, x)
        y = self._piecewise(size, size < _large(x), moderate, self._log_of_twice)
        return self.where(is_negative, -y, y)

    @_real
    def acosh(self, x: Array) -> Array:
        def moderate(x: Array) -> Array:
            return self.log1p(x - 1 + self.sqrt(x - 1) * self.sqrt(x + 1))

        return self._piecewise(x, x < _large(x), moderate, self._log_of_twice)

    @_real
    def atanh(self, x: Array) -> Array:
        return (self.log1p(x) - self.log1p(-x)) / 2

    def _half_exp(self, x: Array) -> Array:
        return self.exp(x - 1) * (math.e / 2)  # exp(x) overflows before its half does

    def _log_of_twice(self, x: Array) -> Array:
        return self.log(x) + math.log(2)

    def _piecewise(self, x: Array, is_first: Array, first: _Formula, second: _Formula) -> Array:
        harmless = 2
        firsts, seconds = self.where(is_first, x, harmless), self.where(is_first, harmless, x)
        return self.where(is_first, first(firsts), second(seconds))


def _large(x: Array) -> float:
    """From here on, `x * x + 1` rounds to `x * x`."""
    return 2 / math.sqrt(x.element_type.limits.eps)
