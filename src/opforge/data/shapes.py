"""Shapes that may be partly known, and the usual rules for combining them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias, overload

import numpy as np

from opforge.errors import BoundsError, ValidationError
from opforge.support.classes import derives_from
from opforge.support.messages import brief

Size: TypeAlias = int | None
ShapeLike: TypeAlias = "Shape | Iterable[Size] | None"


class UnknownRankError(ValidationError):
    """Something needed the rank of a Shape that has none."""


class Shape:
    """The sizes of a tensor's axes. None stands for a size, or a whole shape, not yet known.

    >>> Shape([None, 4]).merge([2, None])
    Shape([2, 4])
    >>> Shape(None).with_rank(2)
    Shape([None, None])
    """

    __slots__ = ("_dims",)
    _dims: tuple[Size, ...] | None

    def __init__(self, dims: ShapeLike) -> None:
        if dims is None:
            self._dims = None
        elif isinstance(dims, Shape):
            self._dims = dims._dims
        elif isinstance(dims, Iterable) and not isinstance(dims, str | bytes | dict | set):
            self._dims = tuple(map(_size, dims))
        else:
            raise ValidationError(f"a shape is a list of sizes, not {brief(dims)}")

    @property
    def dims(self) -> tuple[Size, ...] | None:
        """The sizes, or None if even the rank is unknown."""
        return self._dims

    @property
    def rank(self) -> int | None:
        """The number of axes, or None if it is unknown."""
        return None if self._dims is None else len(self._dims)

    @property
    def is_known(self) -> bool:
        """Whether the rank and every size are known."""
        return self._dims is not None and None not in self._dims

    @property
    def size(self) -> Size:
        """The number of elements, if the known sizes decide it."""
        known = [size for size in self._dims or () if size is not None]
        return math.prod(known) if self.is_known or 0 in known else None

    def is_compatible_with(self, other: ShapeLike) -> bool:
        """Whether some tensor could have both shapes."""
        ours, theirs = self._dims, Shape(other)._dims
        if ours is None or theirs is None:
            return True
        return len(ours) == len(theirs) and all(
            a is None or b is None or a == b for a, b in zip(ours, theirs, strict=True)
        )

    def merge(self, other: ShapeLike) -> Shape:
        """All that either shape knows about one tensor. They must agree."""
        other = Shape(other)
        if not self.is_compatible_with(other):
            raise ValidationError(f"shapes {self} and {other} must be the same")
        if self._dims is None or other._dims is None:
            return other if self._dims is None else self
        return Shape(b if a is None else a for a, b in zip(self, other, strict=True))

    def broadcast(self, *others: ShapeLike) -> Shape:
        """The shape that these broadcast to, by NumPy's rule."""
        shapes = [self, *map(Shape, others)]
        ranked = [shape._dims for shape in shapes if shape._dims is not None]
        rank = max(map(len, ranked), default=0)
        sizes = []
        for column in zip(*((1,) * (rank - len(dims)) + dims for dims in ranked), strict=True):
            stretched = [size for size in column if size not in (None, 1)]
            if any(size != stretched[0] for size in stretched):
                raise ValidationError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
            sizes.append(stretched[0] if stretched else None if None in column else 1)
        return Shape(sizes if len(ranked) == len(shapes) else None)

    def with_rank(self, rank: int) -> Shape:
        """This shape, which must have the given rank."""
        if self._dims is None:
            return Shape([None] * rank)
        if len(self._dims) != rank:
            raise ValidationError(f"shape {self} must have rank {rank}")
        return self

    def axis(self, axis: int) -> int:
        """The position of an axis, which counts from the end if it is negative."""
        rank = len(self)
        if not -rank <= axis < rank:
            raise BoundsError(f"axis {axis} is out of range for shape {self}")
        return int(axis % rank)

    def reduce(self, axes: Iterable[int], *, keep_dims: bool = False) -> Shape:
        """The shape that is left after reducing over `axes`."""
        if self._dims is None:
            return self
        reduced = {self.axis(axis) for axis in axes}
        if keep_dims:
            return Shape(1 if axis in reduced else size for axis, size in enumerate(self))
        return Shape(size for axis, size in enumerate(self) if axis not in reduced)

    def with_size(self, axis: int, size: Size) -> Shape:
        """This shape with one axis resized."""
        if self._dims is None:
            return self
        axis = self.axis(axis)
        return Shape((*self._dims[:axis], size, *self._dims[axis + 1 :]))

    @overload
    def __getitem__(self, key: int) -> Size: ...
    @overload
    def __getitem__(self, key: slice) -> Shape: ...
    def __getitem__(self, key: int | slice) -> Size | Shape:
        if isinstance(key, slice):
            return self if self._dims is None else Shape(self._dims[key])
        return None if self._dims is None else self._dims[self.axis(key)]

    def __add__(self, other: Shape | Sequence[Size]) -> Shape:
        tail = Shape(other)._dims
        return Shape(None if self._dims is None or tail is None else self._dims + tail)

    def __radd__(self, other: Sequence[Size]) -> Shape:
        return Shape(other) + self

    def __iter__(self) -> Iterator[Size]:
        return iter(self._ranked_dims())

    def __len__(self) -> int:
        return len(self._ranked_dims())

    def _ranked_dims(self) -> tuple[Size, ...]:
        if self._dims is None:
            raise UnknownRankError("the shape's rank is unknown")
        return self._dims

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Shape):
            return self._dims == other._dims
        if isinstance(other, tuple | list):
            return self._dims == tuple(other)
        return NotImplemented

    def __hash__(self) -> int:
        return hash(self._dims)

    def __reduce__(self) -> tuple[Any, ...]:
        return Shape, (self._dims,)

    def __repr__(self) -> str:
        return f"Shape({None if self._dims is None else list(self._dims)})"

    def __str__(self) -> str:
        if self._dims is None:
            return "[...]"
        return f"[{', '.join('?' if size is None else str(size) for size in self._dims)}]"


UNKNOWN = Shape(None)


def is_integer(value: object) -> bool:
    """Whether a value is a Python or NumPy integer. A bool is not."""
    return isinstance(value, (int, np.integer)) and not isinstance(value, (bool, np.timedelta64))


def _size(size: Any) -> Size:
    if size is None or (type(size) is int and 0 <= size < 2**63):
        return size
    # A compiler's symbol calculates and compares like an int, but has no hash.
    if derives_from(type(size), "torch.SymInt") and size >= 0:
        return size  # type: ignore[no-any-return]
    if not is_integer(size) or not 0 <= size < 2**63:
        raise ValidationError(f"a size is an int >= 0, or None if unknown, not {brief(size)}")
    return int(size)
