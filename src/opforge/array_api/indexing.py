"""Picking elements by position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opforge.array_api.array import Array, Size, product, unwrapped
from opforge.array_api.axes import one_axis, only_axis
from opforge.array_api.creation import Creation
from opforge.data.dtypes import INT64
from opforge.errors import BoundsError, ValidationError
from opforge.support.messages import brief

_ALL = slice(None)


class Indexing(Creation):
    def take(self, x: Any, indices: Any, /, *, axis: int | None = None) -> Array:
        array = self._array(x)
        along = only_axis(array, axis, "take")
        places = self._from_start(self._indices(indices), array.shape[along])
        return self._gather(array, {along: places}, along, doubtful=[along])

    def take_along_axis(self, x: Any, indices: Any, /, *, axis: int = -1) -> Array:
        array, picks = self._array(x), self._array(self._indices(indices))
        along = one_axis(axis, array.ndim)
        if picks.ndim != array.ndim:
            raise ValidationError(f"xp.take_along_axis needs one rank, not {array} and {picks}")
        grid = [
            self._from_start(picks, size)
            if i == along
            else self._along(self._positions(size), i, array.ndim)
            for i, size in enumerate(array.shape)
        ]
        return self._gather(array, dict(enumerate(grid)), 0, doubtful=[along])

    def subscript(self, x: Array, key: Any) -> Array:
        """`x[key]`, by NumPy's rules."""
        parts = [self._part(part) for part in (key if isinstance(key, tuple) else (key,))]
        if sum(part is ... for part in parts) > 1:
            raise BoundsError("an index can have only one ellipsis")
        if not any(map(_has_axes, parts)):
            return self._sliced(x, parts)
        # Beside an array, an int counts as one. Side by side, they leave their axes in place.
        places = [place for place, part in enumerate(parts) if _is_index(part)]
        is_adjacent = places[-1] - places[0] == len(places) - 1
        parts = _spelled_out(x, parts)
        rest = self._sliced(x, [_ALL if _is_index(part) else part for part in parts])
        picks = {
            axis: self._from_start(part, rest.shape[axis])
            for axis, part in enumerate(parts)
            if _is_index(part)
        }
        return self._gather(rest, picks, min(picks) if is_adjacent else 0, doubtful=list(picks))

    def _part(self, part: Any) -> Any:
        if part is None or part is ...:
            return part
        if isinstance(part, slice):
            bounds = (part.start, part.stop, part.step)
            start, stop, step = (None if bound is None else self._size(bound) for bound in bounds)
            if isinstance(step, int) and step == 0:
                raise ValidationError("the step of a slice must not be 0")
            return slice(start, stop, step)
        indices = self._indices(part)
        return indices if _has_axes(indices) else self._size(indices)

    def _indices(self, value: Any) -> Any:
        """An Array, or an ndarray if they came as plain data, which can be checked at once."""
        indices: Any
        if self._holds_tensors(value):
            indices = value if isinstance(value, Array) else self.asarray(value)
            kind = indices.element_type.numpy.kind
        else:
            indices = np.asarray(value)
            kind = indices.dtype.kind if indices.size else "i"
        if kind == "b":
            raise self.backend.refusal("indexing by a boolean mask", "Use xp.where")
        if kind not in "iu":
            raise BoundsError(f"an index must be made of integers, not {brief(value)}")
        return indices

    def _sliced(self, x: Array, parts: list[Any]) -> Array:
        dims = None if x.known_dims is None else _sliced_dims(x, parts)
        if all(part is ... or _is_whole(part) for part in parts):
            return x
        raw = self.backend.subscript(x.raw, tuple(map(_raw_part, parts)))
        is_known = not any(isinstance(bound, Array) for part in parts for bound in _bounds(part))
        return self.wrap(raw if is_known or dims is None else self.backend.with_dims(raw, dims))

    def _from_start(self, indices: Any, size: Size) -> Array:
        """As int64, with the negative ones counted from the start instead."""
        if not isinstance(indices, Array):
            data = np.asarray(indices, np.int64)
            if isinstance(size, int):
                _check_bounds(data, size)
                return self._constant(np.where(data < 0, data + size, data), INT64)
            indices = self._constant(data, INT64)
        places = self._converted(indices, INT64)
        return self.where(places < 0, places + size, places)

    def _gather(
        self, x: Array, picks: dict[int, Array], target: int, doubtful: Sequence[int]
    ) -> Array:
        """Index some axes by arrays that broadcast, whose axes then start at `target`."""
        if list(picks) == [target]:
            return self.wrap(self.backend.take(x.raw, picks[target].raw, target))
        first, *later = picks
        offsets, total = picks[first], product(tuple(x.shape[axis] for axis in picks))
        for axis in later:
            offsets = offsets * x.shape[axis] + picks[axis]
        for axis in doubtful:  # an index beyond its axis must not land in the next row
            is_inside = (picks[axis] >= 0) & (picks[axis] < x.shape[axis])
            offsets = self.where(is_inside, offsets, total)
        others = [size for axis, size in enumerate(x.shape) if axis not in picks]
        together = self.moveaxis(x, tuple(picks), range(target, target + len(picks)))
        merged = self.reshape(together, (*others[:target], total, *others[target:]))
        return self.wrap(self.backend.take(merged.raw, offsets.raw, target))

    def _between(self, x: Array, axis: int, start: Any, stop: Any) -> Array:
        """`start:stop` along one axis."""
        return x[(*[_ALL] * one_axis(axis, x.ndim), slice(start, stop))]


def _is_index(part: Any) -> bool:
    return isinstance(part, int | np.ndarray | Array)


def _has_axes(part: Any) -> bool:
    return isinstance(part, np.ndarray | Array) and part.ndim > 0


def _bounds(part: Any) -> tuple[Any, ...]:
    return (part.start, part.stop, part.step) if isinstance(part, slice) else (part,)


def _is_whole(part: Any) -> bool:
    return isinstance(part, slice) and all(bound is None for bound in _bounds(part))


def _raw_part(part: Any) -> Any:
    return slice(*map(unwrapped, _bounds(part))) if isinstance(part, slice) else unwrapped(part)


def _spelled_out(x: Array, parts: list[Any]) -> list[Any]:
    """With a slice for each axis that the ellipsis stands for, or that comes after the key."""
    count = sum(part is not None and part is not ... for part in parts)
    if count > x.ndim:
        raise BoundsError(f"{x} has too few axes for {count} indices")
    gap = next((place for place, part in enumerate(parts) if part is ...), len(parts))
    return [*parts[:gap], *[_ALL] * (x.ndim - count), *parts[gap + 1 :]]


def _sliced_dims(x: Array, parts: list[Any]) -> tuple[int | None, ...]:
    sizes = iter(x.shape)
    dims: list[int | None] = []
    for part in _spelled_out(x, parts):
        if part is None:
            dims.append(1)
            continue
        size = next(sizes)
        is_known = not any(isinstance(value, Array) for value in (size, *_bounds(part)))
        if isinstance(part, slice):
            dims.append(len(range(size)[part]) if is_known else None)
        elif is_known:
            _check_bounds(np.asarray(part), int(size))
    return tuple(dims)


def _check_bounds(indices: Any, size: int) -> None:
    for index in indices[(indices < -size) | (indices >= size)][:1]:
        raise BoundsError(f"index {index} is out of range for an axis of size {size}")
