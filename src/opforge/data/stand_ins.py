"""Finds out what a function does for any sizes, by running it on stand-ins for the unknown ones.

A stand-in calculates like an int. Where the function compares one, it is run once for each answer.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

import numpy as np
from attrs import frozen

T = TypeVar("T")

MAX_RUNS = 16


class _Inconclusive(BaseException):
    """No Exception, so that the function does not catch it."""


class Run:
    """One run of the function, with an answer to each of its comparisons."""

    def __init__(self, answers: list[bool]) -> None:
        self.answers, self._asked = answers, 0
        self.is_conclusive, self.made_text = True, False

    def answer(self) -> bool:
        if self._asked == len(self.answers):
            self.answers.append(True)
        self._asked += 1
        if self._asked > MAX_RUNS:  # it may be looping until a size is used up
            self.give_up()
        return self.answers[self._asked - 1]

    def give_up(self) -> NoReturn:
        self.is_conclusive = False  # NumPy may swallow even this exception
        raise _Inconclusive


def explore(function: Callable[[Run], T]) -> list[T] | None:
    """What `function` returns for every way to answer it. None if there is no telling."""
    results: list[T] = []
    answers: list[bool] = []
    while len(results) < MAX_RUNS:
        run = Run(answers)
        with suppress(_Inconclusive):
            results.append(function(run))
        if not run.is_conclusive:
            return None
        while answers and not answers[-1]:
            answers.pop()
        if not answers:
            return results
        answers[-1] = False
    return None


class Untouchable:
    """Stands for a shape of unknown rank, or for unknown data. Any use of it ends the search."""

    def __init__(self, run: Run) -> None:
        self._run = run

    _give_up: Any = lambda self, *args, **keywords: self._run.give_up()
    __class__: Any = property(_give_up)
    __getattr__ = __getitem__ = __iter__ = __len__ = __contains__ = __array__ = _give_up
    __bool__ = __int__ = __index__ = __float__ = __hash__ = __eq__ = __ne__ = _give_up


@frozen
class Multiple:
    """A whole multiple of one unknown size. Arithmetic that gives anything else is a TypeError."""

    size: object
    """Its name, if it has one."""
    factor: int = 1

    def __mul__(self, other: Any) -> Multiple:
        return Multiple(self.size, self.factor * other) if _is_positive(other) else NotImplemented

    def __floordiv__(self, other: Any) -> Multiple:
        divides = _is_positive(other) and self.factor % other == 0
        return Multiple(self.size, self.factor // other) if divides else NotImplemented

    def __add__(self, other: object) -> Multiple:
        return self if type(other) is int and other == 0 else NotImplemented

    __rmul__, __radd__ = __mul__, __add__
    __sub__ = __add__  # of 0, which is all that either takes


def _is_positive(value: Any) -> bool:
    return type(value) is int and value > 0


def _calculation(function: Callable[..., Any]) -> Any:
    def calculate(self: StandIn, *others: Any) -> StandIn:
        if not all(isinstance(other, int | float | np.number) for other in others):
            self._run.give_up()
        values = [x.value if type(x) is StandIn else x for x in (self, *others)]
        if not all(isinstance(other, int) for other in others):
            return self.another()
        try:
            return StandIn(self._run, function(*values))
        except Exception:
            return self.another()

    return calculate


def _anything(*values: object) -> None:
    return None


def _both_ways(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _calculation(function), _calculation(lambda a, b: function(b, a))


def _comparison(function: Callable[[Any, Any], Any]) -> Any:
    def compare(self: StandIn, other: Any) -> bool:
        with suppress(Exception):  # JAX can tell in some cases, and a Multiple in none
            return bool(function(self.value, other.value if type(other) is StandIn else other))
        return self._run.answer()

    return compare


class StandIn(Untouchable):
    """Stands for a size. Its `value` is a Multiple, or a symbol of JAX's."""

    def __init__(self, run: Run, value: Any) -> None:
        super().__init__(run)
        is_symbol = not (value is None or type(value) is str)
        self.value = value if is_symbol else Multiple(value or object())

    @property
    def size(self) -> Any:
        """As a Shape holds it outside the search: a name, a symbol, or None."""
        if type(self.value) is not Multiple:
            return self.value
        is_named = isinstance(self.value.size, str) and self.value.factor == 1
        return self.value.size if is_named else None

    def another(self) -> StandIn:
        """For a size of which nothing is known."""
        return StandIn(self._run, None)

    def is_same(self, other: object) -> bool:
        return type(other) is StandIn and bool(self.value == other.value)

    def __eq__(self, other: object) -> Any:
        return other is not None and (self.is_same(other) or self._run.answer())

    def __ne__(self, other: object) -> Any:
        return not self == other

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __repr__(self) -> str:
        self._run.made_text = True
        return "?"

    __class__ = property(lambda self: int)  # for `assert isinstance(size, int)`
    __hash__ = Untouchable.__hash__
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __neg__ = _calculation(operator.neg)
    # No symbol follows a size through these.
    __truediv__ = __rtruediv__ = __ceil__ = __floor__ = __abs__ = _calculation(_anything)
