"""Functions of each element that are a primitive, but for the dtypes that it does not take."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opforge.array_api.array import Array
from opforge.array_api.base import Base
from opforge.array_api.promotion import (
    ANYTHING,
    BITS,
    BOOLEAN,
    FLOATING,
    NUMERIC,
    REAL,
    REAL_FLOATING,
    Domain,
    is_unsigned,
)
from opforge.data.dtypes import INT64


def unary(name: str, domain: Domain) -> Callable[[Base, Any], Array]:
    """A method that calls the back end's function of this name."""
    return lambda xp, x, /: xp._call(name, *xp._promoted(name, domain, x))


def binary(name: str, domain: Domain) -> Callable[[Base, Any, Any], Array]:
    """Like `unary`, for two operands."""
    return lambda xp, x1, x2, /: xp._call(name, *xp._promoted(name, domain, x1, x2))


def _rounding(name: str, domain: Domain) -> Callable[[Elementwise, Any], Array]:
    def function(xp: Elementwise, x: Any, /) -> Array:
        (array,) = xp._promoted(name, domain, x)
        if array.element_type.kind == "complex":
            return xp._call("complex", *(function(xp, part) for part in xp._parts(array)))
        return array if array.element_type.kind == "int" else xp._call(name, array)

    return function


def _bitwise(name: str, logical: str) -> Callable[[Base, Any, Any], Array]:
    def function(xp: Base, x1: Any, x2: Any, /) -> Array:
        x, y = xp._promoted(name, BITS, x1, x2)
        return xp._call(logical if x.element_type.kind == "bool" else name, x, y)

    return function


class Elementwise(Base):
    add = binary("add", NUMERIC)
    subtract = binary("subtract", NUMERIC)
    multiply = binary("multiply", NUMERIC)
    divide = binary("divide", FLOATING)
    remainder = binary("remainder", REAL)
    maximum = binary("maximum", REAL)
    minimum = binary("minimum", REAL)

    reciprocal = unary("reciprocal", FLOATING)
    square = unary("square", NUMERIC)
    sqrt = unary("sqrt", FLOATING)
    exp = unary("exp", FLOATING)
    log = unary("log", FLOATING)
    log1p = unary("log1p", FLOATING)
    sin = unary("sin", FLOATING)
    cos = unary("cos", FLOATING)
    tanh = unary("tanh", FLOATING)

    ceil = _rounding("ceil", REAL)
    floor = _rounding("floor", REAL)
    round = _rounding("round", NUMERIC)

    equal = binary("equal", ANYTHING)
    not_equal = binary("not_equal", ANYTHING)
    less = binary("less", REAL)
    less_equal = binary("less_equal", REAL)
    greater = binary("greater", REAL)
    greater_equal = binary("greater_equal", REAL)
    signbit = unary("signbit", REAL_FLOATING)

    logical_and = binary("logical_and", BOOLEAN)
    logical_or = binary("logical_or", BOOLEAN)
    logical_not = unary("logical_not", BOOLEAN)
    bitwise_and = _bitwise("bitwise_and", "logical_and")
    bitwise_or = _bitwise("bitwise_or", "logical_or")
    bitwise_xor = _bitwise("bitwise_xor", "not_equal")

    def logical_xor(self, x1: Any, x2: Any, /) -> Array:
        return self.not_equal(*self._promoted("logical_xor", BOOLEAN, x1, x2))

    def bitwise_invert(self, x: Any, /) -> Array:
        (array,) = self._promoted("bitwise_invert", BITS, x)
        dtype = array.element_type
        if dtype.kind == "bool":
            return self.logical_not(array)
        return self.subtract(int(dtype.limits.max) if is_unsigned(dtype) else -1, array)

    def where(self, condition: Any, x1: Any, x2: Any, /) -> Array:
        (mask,) = self._promoted("where", BOOLEAN, condition)
        choices = self._promoted("where", ANYTHING, x1, x2, may_be_weak=mask.is_weak)
        return self._call("where", mask, *choices)

    def positive(self, x: Any, /) -> Array:
        return self._promoted("positive", NUMERIC, x)[0]

    def negative(self, x: Any, /) -> Array:
        (array,) = self._promoted("negative", NUMERIC, x)
        if is_unsigned(array.element_type):  # whose greatest value wraps around as -1 does
            return array * int(array.element_type.limits.max)
        return self._call("negative", array)

    def abs(self, x: Any, /) -> Array:
        (array,) = self._promoted("abs", NUMERIC, x)
        return array if is_unsigned(array.element_type) else self._call("abs", array)

    def sign(self, x: Any, /) -> Array:
        (array,) = self._promoted("sign", NUMERIC, x)
        return (
            self.minimum(array, 1) if is_unsigned(array.element_type) else self._call("sign", array)
        )

    def pow(self, x1: Any, x2: Any, /) -> Array:
        x, y = self._promoted("pow", NUMERIC, x1, x2)
        if x.is_weak and isinstance(x2, int) and x2 < 0:  # Python's ints give a float
            return self.pow(x, float(x2))
        if isinstance(x2, int | float) and x2 in (0, 1):  # whose derivatives would be NaN at 0
            return x if x2 else self._call("ones_like", x)
        if not is_unsigned(x.element_type):
            return self._call("pow", x, y)
        power = self._call("pow", self._converted(x, INT64), self._converted(y, INT64))
        return self._converted(power, x.element_type)

    def real(self, x: Any, /) -> Array:
        (array,) = self._promoted("real", NUMERIC, x)
        return self._call("real", array) if array.element_type.kind == "complex" else array

    def imag(self, x: Any, /) -> Array:
        (array,) = self._promoted("imag", NUMERIC, x)
        return self._call("imag" if array.element_type.kind == "complex" else "zeros_like", array)

    def conj(self, x: Any, /) -> Array:
        (array,) = self._promoted("conj", NUMERIC, x)
        return self._call("conj", array) if array.element_type.kind == "complex" else array

    def isnan(self, x: Any, /) -> Array:
        return self._in_any_part("isnan", x, lambda part: self._call("isnan", part))

    def isinf(self, x: Any, /) -> Array:
        return self._in_any_part("isinf", x, lambda part: self.abs(part) == float("inf"))

    def isfinite(self, x: Any, /) -> Array:
        (array,) = self._promoted("isfinite", FLOATING, x)
        first, *others = (self._call("isfinite", part) for part in self._parts(array))
        return first & others[0] if others else first

    def _in_any_part(self, name: str, x: Any, test: Callable[[Array], Array]) -> Array:
        first, *others = map(test, self._parts(*self._promoted(name, FLOATING, x)))
        return first | others[0] if others else first

    def _parts(self, x: Array) -> tuple[Array, ...]:
        """The real part, and the imaginary one if there is one."""
        return (self.real(x), self.imag(x)) if x.element_type.kind == "complex" else (x,)
