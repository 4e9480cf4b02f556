"""Arguments that name axes or give sizes."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from opforge.array_api.array import Array, Size
from opforge.errors import BoundsError, ValidationError


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Of an argument that is one item or several."""
    is_single = not isinstance(value, Iterable) or getattr(value, "ndim", None) == 0
    return (value,) if is_single else tuple(value)


def rank_of(x: Array) -> int | None:
    return None if x.known_dims is None else len(x.known_dims)


def one_axis(axis: Any, rank: int | None) -> int:
    """Counted from the start, if the rank is known."""
    position = operator.index(axis)
    if rank is None:
        return position
    if not -rank <= position < rank:
        raise BoundsError(f"axis {position} is out of range for an array of rank {rank}")
    return position % rank


def distinct_axes(axes: Any, rank: int | None) -> tuple[int, ...]:
    positions = tuple(one_axis(axis, rank) for axis in as_tuple(axes))
    if len(set(positions)) < len(positions):
        raise ValidationError(f"the axes {axes} name one axis twice")
    return positions


def only_axis(x: Array, axis: int | None, name: str) -> int:
    """For a function whose axis may be left out for a vector."""
    if axis is None and x.ndim != 1:
        raise ValidationError(f"xp.{name} needs an axis, since {x} is not a vector")
    return 0 if axis is None else one_axis(axis, rank_of(x))


def known(sizes: Iterable[Size]) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in sizes)


def differ(a: Size, b: Size) -> bool:
    """Whether two sizes are known to be unequal."""
    return isinstance(a, int) and isinstance(b, int) and a != b
