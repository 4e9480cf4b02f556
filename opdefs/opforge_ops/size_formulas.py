"""Arithmetic on sizes, as the fused ops hold it.

A formula is written with its operators last. `1:0 12 Mul` is 12 times item 0 of row 1, where the
rows are the shapes or the vectors that the op is given. The operators are named for standard ops,
or for the dtype that they wrap around to.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

Calculator: TypeAlias = Callable[[Sequence[Any]], list[Any]]

OPERATORS = {
    "int32": "({} + 2**31) % 2**32 - 2**31",
    "int64": "({} + 2**63) % 2**64 - 2**63",
    "Neg": "-{}",
    "AddV2": "{} + {}",
    "Sub": "{} - {}",
    "Mul": "{} * {}",
    "FloorDiv": "{} // {}",
    "FloorMod": "{} % {}",
    "Maximum": "max({}, {})",
    "Minimum": "min({}, {})",
    "Equal": "{} == {}",
    "NotEqual": "{} != {}",
    "Less": "{} < {}",
    "Greater": "{} > {}",
    "LogicalAnd": "{} & {}",
    "SelectV2": "{1} if {0} else {2}",
}


def place(word: str) -> tuple[int, int] | None:
    """The row and the item that a word names, if it does."""
    row, colon, item = word.partition(":")
    return (int(row), int(item)) if colon else None


def places(formula: str) -> list[tuple[int, int]]:
    return list(filter(None, map(place, formula.split())))


def evaluate(formulas: Sequence[str], shapes: Sequence[Any]) -> list[Any]:
    """For a shape function. A result is None if any size that it reads is."""
    return [
        from_items((formula,))(shapes)[0]
        if all(shapes[row][axis] is not None for row, axis in places(formula))
        else None
        for formula in formulas
    ]


@functools.lru_cache(maxsize=1024)
def from_shapes(formulas: tuple[str, ...]) -> Calculator:
    """A function of a list of arrays."""
    return _compiled(formulas, "rows[{}].shape[{}]")


@functools.lru_cache(maxsize=1024)
def from_items(formulas: tuple[str, ...]) -> Calculator:
    """A function of a list of lists."""
    return _compiled(formulas, "rows[{}][{}]")


def _compiled(formulas: Sequence[str], item: str) -> Calculator:
    """Only ints and this module's own text go into the source."""
    stack: list[str] = []
    for word in " ".join(formulas).split():
        if template := OPERATORS.get(word):
            count = template.count("{")
            stack[-count:] = [f"({template.format(*stack[-count:])})"]
        else:
            stack.append(item.format(*at) if (at := place(word)) else f"({int(word)})")
    function: Calculator = eval(f"lambda rows: [{', '.join(stack)}]", {})
    return function
