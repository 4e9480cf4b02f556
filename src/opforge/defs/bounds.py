"""Limits on a number, or on the length of a list."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

from attrs import frozen

COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
    "<": operator.lt,
}


class Bound(NamedTuple):
    comparison: str
    limit: float

    def admits(self, value: float) -> bool:
        return COMPARISONS[self.comparison](value, self.limit)

    @property
    def edge(self) -> float:
        """The admitted value that is nearest to the limit."""
        if self.comparison in (">=", "<="):
            return self.limit
        step = 1 if self.comparison == ">" else -1
        if isinstance(self.limit, int):
            return self.limit + step
        return math.nextafter(self.limit, step * math.inf)

    def __str__(self) -> str:
        return f"{self.comparison} {repr(self.limit).removesuffix('.0')}"


@frozen
class Bounds:
    lower: Bound | None = None
    upper: Bound | None = None

    @property
    def least(self) -> float:
        return self.lower.edge if self.lower else -math.inf

    @property
    def greatest(self) -> float:
        return self.upper.edge if self.upper else math.inf

    def admits(self, value: float) -> bool:
        """NaN fails any bound."""
        return all(bound.admits(value) for bound in self)

    def __iter__(self) -> Iterator[Bound]:
        return (bound for bound in (self.lower, self.upper) if bound)

    def __bool__(self) -> bool:
        return bool(self.lower or self.upper)

    def __str__(self) -> str:
        return " and ".join(map(str, self))


UNBOUNDED = Bounds()
