"""Shapes that may be partly known, and the usual rules for combining them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias, overload

import numpy as np

from opforge.data import symbols
from opforge.data.stand_ins import StandIn
from opforge.data.terms import Term
from opforge.errors import BoundsError, ValidationError
from opforge.support.messages import brief, shorten

Size: TypeAlias = int | None
NamedSize: TypeAlias = int | str | None
ShapeLike: TypeAlias = "Shape | Iterable[NamedSize] | None"


class UnknownRankError(ValidationError):
    """Something needed the rank of a Shape that has none."""


class Shape:
    """The sizes of a tensor's axes. None stands for a size, or a whole shape, not yet known.

    >>> Shape([None, 4]).merge([2, None])
    Shape([2, 4])
    >>> Shape(None).with_rank(2)
    Shape([None, None])

    An unknown size may have a name. It still reads as None, and `==` ignores the name.

    >>> shape = Shape(["batch", 1]).broadcast([8])
    >>> shape, shape[0]
    (Shape(['batch', 8]), None)
    """

    __slots__ = ("_dims", "_named")
    _dims: tuple[Size, ...] | None
    _named: tuple[Any, ...] | None

    def __init__(self, dims: ShapeLike) -> None:
        if dims is None:
            self._dims = self._named = None
        elif isinstance(dims, Shape):
            self._dims, self._named = dims._dims, dims._named
        elif isinstance(dims, Iterable) and not isinstance(dims, str | bytes | dict | set):
            self._named = tuple(map(_size, dims))
            self._dims = _without_names(self._named)
        else:
            raise ValidationError(f"a shape is a list of sizes, not {brief(dims)}")

    @property
    def dims(self) -> tuple[Size, ...] | None:
        """The sizes, or None if even the rank is unknown."""
        return self._dims

    @property
    def named_dims(self) -> tuple[NamedSize, ...] | None:
        """Like `dims`, but with the name of each unknown size that has one."""
        return self._named

    @property
    def has_names(self) -> bool:
        return self._named is not self._dims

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
        ours, theirs = self._named, other._named
        if ours is None or theirs is None:
            return other if ours is None else self
        pairs = list(zip(ours, theirs, strict=False))
        if len(ours) != len(theirs) or not all(
            _is_open(a) or _is_open(b) or a == b for a, b in pairs
        ):
            raise ValidationError(f"shapes {self} and {other} must be the same")
        return Shape(b if a is None or (_is_open(a) and not _is_open(b)) else a for a, b in pairs)

    def either(self, other: ShapeLike) -> Shape:
        """What holds for a tensor whichever of the two shapes it has."""
        ours, theirs = self._named, Shape(other)._named
        if ours is None or theirs is None or len(ours) != len(theirs):
            return Shape(None)
        return Shape(a if are_same(a, b) else None for a, b in zip(ours, theirs, strict=True))

    def broadcast(self, *others: ShapeLike) -> Shape:
        """The shape that these broadcast to, by NumPy's rule."""
        shapes = [self, *map(Shape, others)]
        ranked = [shape._named for shape in shapes if shape._named is not None]
        rank = max(map(len, ranked), default=0)
        sizes = []
        for column in zip(*((1,) * (rank - len(dims)) + dims for dims in ranked), strict=True):
            stretched = [size for size in column if not _is_open(size) and size != 1]
            if any(size != stretched[0] for size in stretched):
                raise ValidationError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
            sizes.append(
                stretched[0] if stretched else _open_broadcast(list(filter(_is_open, column)))
            )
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
        if self._named is None:
            return self
        reduced = {self.axis(axis) for axis in axes}
        if keep_dims:
            return Shape(1 if axis in reduced else size for axis, size in enumerate(self._named))
        return Shape(size for axis, size in enumerate(self._named) if axis not in reduced)

    def with_size(self, axis: int, size: NamedSize) -> Shape:
        """This shape with one axis resized."""
        if self._named is None:
            return self
        axis = self.axis(axis)
        return Shape((*self._named[:axis], size, *self._named[axis + 1 :]))

    @overload
    def __getitem__(self, key: int) -> Size: ...
    @overload
    def __getitem__(self, key: slice) -> Shape: ...
    def __getitem__(self, key: int | slice) -> Size | Shape:
        if isinstance(key, slice):
            return self if self._named is None else Shape(self._named[key])
        return None if self._dims is None else self._dims[self.axis(key)]

    def __add__(self, other: Shape | Sequence[NamedSize]) -> Shape:
        tail = Shape(other)._named
        return Shape(None if self._named is None or tail is None else self._named + tail)

    def __radd__(self, other: Sequence[NamedSize]) -> Shape:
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
            return self._dims == _without_names(tuple(other))
        return NotImplemented

    def __hash__(self) -> int:
        return hash(self._dims)

    def __reduce__(self) -> tuple[Any, ...]:
        return Shape, (self._named,)

    def __repr__(self) -> str:
        return f"Shape({None if self._named is None else list(self._named)})"

    def __str__(self) -> str:
        if self._named is None:
            return "[...]"
        return f"[{', '.join('?' if size is None else shorten(str(size)) for size in self._named)}]"


UNKNOWN = Shape(None)


def is_integer(value: object) -> bool:
    """Whether a value is a Python or NumPy integer. A bool is not."""
    return isinstance(value, (int, np.integer)) and not isinstance(value, (bool, np.timedelta64))


def _size(size: Any) -> Any:
    if size is None or (type(size) is int and 0 <= size < 2**63) or type(size) is StandIn:
        return size
    if type(size) is Term and 0 <= size < 2**63:
        return size
    if isinstance(size, str) and is_size_name(size):
        return str(size)
    if symbols.is_symbol(size) and not symbols.is_negative(size):
        return size
    if not is_integer(size) or not 0 <= size < 2**63:
        raise ValidationError(
            f"a size is an int >= 0, or if unknown None or a name, not {brief(size)}"
        )
    return int(size)


def is_size_name(text: str) -> bool:
    """`"8"` and `"?"` are not, since they would pass for a number and for None."""
    return text.isprintable() and any(map(str.isalpha, text)) and text != "None"


def _without_names(sizes: tuple[Any, ...]) -> tuple[Any, ...]:
    """The same tuple, if it has none."""
    if str not in map(type, sizes):
        return sizes
    return tuple([None if type(size) is str else size for size in sizes])


def _is_open(size: object) -> bool:
    """Whether a size could turn out to be any number."""
    return size is None or type(size) is str or type(size) is StandIn


def are_same(a: Any, b: Any) -> bool:
    """Whatever they turn out to be."""
    return a.is_same(b) if type(a) is StandIn else type(a) is type(b) and bool(a == b)


def _open_broadcast(sizes: Sequence[Any]) -> Any:
    """What open sizes broadcast to. Any of them may be 1, unless they are all the same."""
    first = sizes[0] if sizes else 1
    if stand_in := [size for size in sizes if type(size) is StandIn]:
        return first if all(map(stand_in[0].is_same, sizes)) else stand_in[0].another()
    return first if sizes.count(first) == len(sizes) else None
