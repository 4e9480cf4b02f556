"""Shape patterns, such as `[..., n, 2 * k + 1]`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from opforge.data import symbols
from opforge.data.shapes import NamedSize
from opforge.errors import ValidationError

ANY_SIZE = "_"
BATCH = "..."

OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": symbols.minimum,
    "max": symbols.maximum,
}
FUNCTIONS = ("min", "max")


class Arithmetic(NamedTuple):
    left: Dim
    symbol: str
    right: Dim

    @property
    def precedence(self) -> int:
        return 1 if self.symbol in ("+", "-") else 3 if self.symbol in FUNCTIONS else 2

    def __str__(self) -> str:
        def operand(dim: Dim, least_precedence: int) -> str:
            is_looser = isinstance(dim, Arithmetic) and dim.precedence < least_precedence
            return f"({dim})" if is_looser else str(dim)

        if self.symbol in FUNCTIONS:
            return f"{self.symbol}({self.left}, {self.right})"
        left, right = operand(self.left, self.precedence), operand(self.right, self.precedence + 1)
        return f"{left} {self.symbol} {right}"


Dim: TypeAlias = int | str | Arithmetic
"""A number, a name, ANY_SIZE, BATCH or a calculation."""

Pattern: TypeAlias = tuple[Dim, ...]


def format_pattern(pattern: Pattern) -> str:
    return f"[{', '.join(map(str, pattern))}]"


def names_in(*dims: Dim) -> Iterator[str]:
    """What these dims need an input or an attr to give, BATCH included."""
    for dim in dims:
        if isinstance(dim, Arithmetic):
            yield from names_in(dim.left, dim.right)
        elif isinstance(dim, str) and dim != ANY_SIZE:
            yield dim


def plain_names_in(*dims: Dim) -> Iterator[str]:
    """The names that stand alone, so that a tensor's shape gives their values."""
    return (dim for dim in dims if isinstance(dim, str) and dim != ANY_SIZE)


def evaluate(dim: Dim, sizes: Mapping[str, NamedSize]) -> NamedSize:
    """The value of a dim, or None if `sizes` does not decide it."""
    if isinstance(dim, int):
        return dim
    if isinstance(dim, str):
        return sizes.get(dim)
    left, right = evaluate(dim.left, sizes), evaluate(dim.right, sizes)
    if left is None or right is None or isinstance(left, str) or isinstance(right, str):
        return None
    if right == 0 and dim.symbol in ("//", "%"):
        raise ValidationError(f"the size {dim} divides by zero")
    return OPERATORS[dim.symbol](left, right)
