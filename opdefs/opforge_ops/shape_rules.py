"""What the shape functions of ops that take axes and sizes as inputs have in common."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from numpy.typing import NDArray

import opforge as of

Constant: TypeAlias = NDArray[Any] | None
"""An input's value, or None if it is not known until the graph runs."""

MAX_RANK = 64  # NumPy's


def of_rank(rank: int | None) -> of.Shape:
    """A shape of which only the rank is known, if that."""
    if rank is not None and rank > MAX_RANK:
        raise ValueError(f"a tensor has at most {MAX_RANK} axes, but this one would have {rank}")
    return of.Shape(None if rank is None else [None] * rank)


def item_count(name: str, shape: of.Shape) -> int | None:
    """The number of items in an input that may be a vector or a scalar."""
    if shape.rank is not None and shape.rank > 1:
        raise ValueError(f"{name} must be a vector or a scalar, but has shape {shape}")
    return shape.size


def require_one_item(**shapes: of.Shape) -> None:
    """For scalars that old graphs give as vectors of one item, which TensorFlow still runs."""
    for name, shape in shapes.items():
        if shape.rank != 0 and not shape.is_compatible_with([1]):
            raise ValueError(f"{name} must have shape [] or [1], but has shape {shape}")


def one_per_axis(shape: of.Shape, **lengths: int | None) -> of.Shape:
    """`shape`, with the rank that follows from inputs that have an item for each of its axes."""
    for name, length in lengths.items():
        if length is not None and shape.rank not in (None, length):
            raise ValueError(f"{name} has length {length}, but the input has rank {shape.rank}")
        if shape.rank is None:
            shape = of_rank(length)
    return shape


def not_negative(name: str, value: NDArray[Any]) -> Any:
    """The Python ints of an input that holds sizes, nested as it is."""
    if (value < 0).any():
        raise ValueError(f"{name} is {value.tolist()}, but must not be negative")
    return value.tolist()


def distinct_axes(shape: of.Shape, axes: Iterable[int]) -> list[int]:
    """Axes of a shape of known rank, counted from the start. None may come twice."""
    found: list[int] = []
    for axis in map(shape.axis, axes):
        if axis in found:
            raise ValueError(f"axis {axis} of shape {shape} is given twice")
        found.append(axis)
    return found


def insert_axis(shape: of.Shape, axis: int, size: int | None) -> of.Shape:
    """`shape` with a new axis, where `axis` is its position in the result."""
    if shape.rank is None:
        return shape
    if not -shape.rank - 1 <= axis <= shape.rank:
        raise ValueError(f"axis {axis} is out of range for a new axis of shape {shape}")
    axis %= shape.rank + 1
    return shape[:axis] + of.Shape([size]) + shape[axis:]


def product(*sizes: int | None) -> int | None:
    return of.Shape(sizes).size


def exact_quotient(what: str, size: int | None, parts: int) -> int | None:
    if size is not None and size % parts:
        raise ValueError(f"{what} is {size}, which does not divide into {parts} equal parts")
    return None if size is None else size // parts
