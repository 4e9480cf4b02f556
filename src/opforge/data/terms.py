"""Ints that write down what is done with them, so that it can be done again for other ints.

Every use of a term that could steer the code, such as a comparison, adds a condition that it
comes out the same way. So wherever the conditions hold, the code would do just what it did.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opforge.data.arrays import Array


class Record:
    """Python statements, each of which assigns to a new name or may raise ValueError."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self.lines: dict[str, None] = {}
        """In order, and each only once."""

    def unpack(self, expression: str, values: Sequence[int], varies: Sequence[bool]) -> Any:
        """The ints of a sequence as a tuple, with terms for those that may have other values."""
        if not any(varies):
            self.require(f"{expression} == {values}")
            return tuple(values)
        terms = [Term(self, self._name(f"{expression}[{i}]"), x) for i, x in enumerate(values)]
        self.lines[f"[{', '.join(term.name for term in terms)}] = {expression}"] = None
        return tuple(x if is_free else int(x) for x, is_free in zip(terms, varies, strict=True))

    def assign(self, expression: str, value: int) -> Term:
        name = self._name(expression)
        self.lines[f"{name} = {expression}"] = None
        return Term(self, name, value)

    def require(self, condition: str, holds: bool = True) -> bool:
        self.lines[f"if {'not ' * holds}{condition}: raise ValueError"] = None
        return holds

    def _name(self, expression: str) -> str:
        return self._names.setdefault(expression, f"n{len(self._names)}")


def _text(number: Any) -> str:
    return number.name if type(number) is Term else f"({operator.index(number)})"


def _binary(symbol: str, function: Callable[[Any, Any], Any], is_reflected: bool = False) -> Any:
    def apply(self: Term, other: Any) -> Any:
        pair = (other, self) if is_reflected else (self, other)
        if not isinstance(other, int | np.integer):
            if isinstance(other, float | np.generic | np.ndarray):
                return function(*(int(x) if x is self else x for x in pair))
            return NotImplemented
        result = function(*(x.value if type(x) is Term else operator.index(x) for x in pair))
        expression = f" {symbol} ".join(map(_text, pair))
        note = self.record.require if type(result) is bool else self.record.assign
        return note(expression, result)

    return apply


def _both_ways(symbol: str, function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _binary(symbol, function), _binary(symbol, function, is_reflected=True)


class Term:
    """It has no hash, so no cache keeps it. A use that is not listed here is an error."""

    __slots__ = ("name", "record", "value")

    def __init__(self, record: Record, name: str, value: int) -> None:
        self.record, self.name, self.value = record, name, value

    def __index__(self) -> int:
        """There is no following a plain int, so the record holds only for this value."""
        self.record.require(f"{self.name} == {self.value}")
        return self.value

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __repr__(self) -> str:
        return repr(int(self))

    __class__: Any = property(lambda self: int)  # for `isinstance(size, int)`
    __hash__: Any = None
    __array_ufunc__ = None
    __eq__, __ne__ = _binary("==", operator.eq), _binary("!=", operator.ne)
    __lt__, __le__ = _binary("<", operator.lt), _binary("<=", operator.le)
    __gt__, __ge__ = _binary(">", operator.gt), _binary(">=", operator.ge)
    __add__, __radd__ = _both_ways("+", operator.add)
    __sub__, __rsub__ = _both_ways("-", operator.sub)
    __mul__, __rmul__ = _both_ways("*", operator.mul)
    __floordiv__, __rfloordiv__ = _both_ways("//", operator.floordiv)
    __mod__, __rmod__ = _both_ways("%", operator.mod)


def _elementwise(function: Callable[[Any, Any], Any]) -> Any:
    def compare(self: Terms, other: Any) -> Any:
        return function(self.items, other.items if type(other) is Terms else other)

    return compare


class Terms:
    """An array of ints, as far as shape functions use one. Any other use is an error."""

    def __init__(self, items: Array, dtype: np.dtype[Any]) -> None:
        self.items, self.dtype = items, dtype
        self.shape, self.ndim, self.size = items.shape, items.ndim, items.size
        self.tolist, self.item = items.tolist, items.item

    def reshape(self, *shape: Any) -> Terms:
        return Terms(self.items.reshape(*shape), self.dtype)

    def ravel(self) -> Terms:
        return self.reshape(-1)

    def __array__(self, *args: Any, **keywords: Any) -> Array:
        return self.items.astype(self.dtype)

    def __index__(self) -> int:
        return operator.index(self.__array__())

    def __bool__(self) -> bool:
        return bool(self.items)

    __hash__: Any = None
    __array_ufunc__ = None
    __eq__, __ne__ = _elementwise(operator.eq), _elementwise(operator.ne)
    __lt__, __le__ = _elementwise(operator.lt), _elementwise(operator.le)
    __gt__, __ge__ = _elementwise(operator.gt), _elementwise(operator.ge)
