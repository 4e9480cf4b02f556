"""Functions of each element that no back end has as a primitive."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from opforge.array_api.array import Array
from opforge.array_api.elementwise import Elementwise
from opforge.array_api.promotion import FLOATING, REAL, REAL_FLOATING, Domain, is_narrow_float
from opforge.data.dtypes import FLOAT32


class Formulas(Elementwise):
    def clip(self, x: Any, /, min: Any = None, max: Any = None) -> Array:
        (given,) = self._promoted("clip", REAL, x)
        result, dtype = given, given.element_type
        # A Python int that lies beyond the dtype's range is a bound that nothing reaches.
        is_int = dtype.kind == "int"
        if min is not None and not (is_int and isinstance(min, int) and min < dtype.limits.min):
            result = self.maximum(result, min)
        if max is not None and not (is_int and isinstance(max, int) and max > dtype.limits.max):
            result = self.minimum(result, max)
        if given.is_weak or result.element_type.kind != dtype.kind:
            return result
        return self._converted(result, dtype)

    def trunc(self, x: Any, /) -> Array:
        (array,) = self._promoted("trunc", REAL, x)
        if array.element_type.kind == "int":
            return array
        return self.where(array < 0, self.ceil(array), self.floor(array))

    def floor_divide(self, x1: Any, x2: Any, /) -> Array:
        x, y = self._promoted("floor_divide", REAL, x1, x2)
        if x.element_type.kind == "int":
            return self._call("floor_divide", x, y)
        return self._widely("floor_divide", REAL, self._floor_divide, x, y)

    def copysign(self, x1: Any, x2: Any, /) -> Array:
        x, y = self._promoted("copysign", REAL_FLOATING, x1, x2)
        return self.where(self.signbit(x) == self.signbit(y), x, -x)

    def log2(self, x: Any, /) -> Array:
        return self._widely("log2", FLOATING, lambda x: self._logarithm(x, 2), x)

    def log10(self, x: Any, /) -> Array:
        return self._widely("log10", FLOATING, lambda x: self._logarithm(x, 10), x)

    def logaddexp(self, x1: Any, x2: Any, /) -> Array:
        return self._widely("logaddexp", REAL_FLOATING, self._logaddexp, x1, x2)

    def hypot(self, x1: Any, x2: Any, /) -> Array:
        return self._widely("hypot", REAL_FLOATING, self._hypot, x1, x2)

    def _widely(self, name: str, domain: Domain, formula: Callable[..., Array], *xs: Any) -> Array:
        """Floats of 16 bits go through the formula as float32, and so are rounded only once."""
        arrays = self._promoted(name, domain, *xs)
        dtype = arrays[0].element_type
        if not is_narrow_float(dtype):
            return formula(*arrays)
        return self._converted(formula(*(self._converted(x, FLOAT32) for x in arrays)), dtype)

    def _floor_divide(self, x: Array, y: Array) -> Array:
        """It agrees with the remainder: `1 // 0.1` is 9, although `1 / 0.1` rounds to 10."""
        exact = self.round((x - x % y) / y)
        return self.where(self.isfinite(exact), exact, self.floor(x / y))

    def _logarithm(self, x: Array, base: int) -> Array:
        parts = [part / math.log(base) for part in self._parts(self.log(x))]
        if len(parts) > 1:
            return self._call("complex", *parts)
        # A power of the base gives a whole number exactly, or `floor(log2(x))` would be one off.
        (y,), whole = parts, self.round(parts[0])
        is_power = self.isfinite(y) & (base**whole == x)
        return y + self._call("stop_gradient", self.where(is_power, whole - y, 0))

    def _logaddexp(self, x: Array, y: Array) -> Array:
        # With maximum and abs, whose kinks do not cancel, the gradient would be wrong at a tie.
        is_first = x >= y
        high, low = self.where(is_first, x, y), self.where(is_first, y, x)
        gap = self.where((x == y) & self.isinf(x), 0, low - high)
        return high + self.log1p(self.exp(gap))

    def _hypot(self, x: Array, y: Array) -> Array:
        # Any constant scale gives the same function. This one keeps the squares within range.
        limit = 2.0 ** int(0.7 * x.element_type.limits.maxexp)
        larger = self._call("stop_gradient", self.maximum(self.abs(x), self.abs(y)))
        scale = self.clip(larger, 1 / limit, limit)
        squares = self.square(x / scale) + self.square(y / scale)
        is_origin = squares == 0  # where the gradient is 0, like that of abs
        length = self.where(is_origin, 0, scale * self.sqrt(self.where(is_origin, 1, squares)))
        return self.where(self.isinf(x) | self.isinf(y), math.inf, length)

    def _at_least(self, size: Any, least: int) -> Any:
        """Of a number that may be unknown."""
        return self.maximum(size, least) if isinstance(size, Array) else max(size, least)
