"""Functions that keep or broadcast the elements, and change the axes."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from opforge.array_api.array import Array, Size, product, unwrapped
from opforge.array_api.axes import as_tuple, differ, distinct_axes, known, rank_of
from opforge.array_api.formulas import Formulas
from opforge.data.shapes import Shape
from opforge.errors import ValidationError


class Reshaping(Formulas):
    def reshape(self, x: Any, /, shape: Any, *, copy: bool | None = None) -> Array:
        array, sizes = self._array(x), self._sizes(shape)
        if array.known_dims is not None:
            sizes = _with_free_size(array, sizes)
            if len(sizes) == array.ndim and all(map(_is_same, sizes, array.shape)):
                return array
        raw = self.backend.reshape(array.raw, [unwrapped(size) for size in sizes])
        if None in known(sizes):
            dims = tuple(None if size == -1 else size for size in known(sizes))
            raw = self.backend.with_dims(raw, dims)
        return self.wrap(raw)

    def expand_dims(self, x: Any, /, axis: Any = 0) -> Array:
        array, count = self._array(x), len(as_tuple(axis))
        is_open = array.known_dims is None and count == 1
        raw = array.raw
        for position in sorted(distinct_axes(axis, None if is_open else array.ndim + count)):
            raw = self.backend.expand_dims(raw, position)
        return self.wrap(raw)

    def squeeze(self, x: Any, /, axis: Any) -> Array:
        array = self._array(x)
        axes = distinct_axes(axis, rank_of(array))
        if array.known_dims is not None and any(differ(array.shape[i], 1) for i in axes):
            raise ValidationError(f"xp.squeeze: axis {axis} of {array} does not have size 1")
        return self.wrap(self.backend.squeeze(array.raw, axes)) if axes else array

    def permute_dims(self, x: Any, /, axes: Any) -> Array:
        array, given = self._array(x), as_tuple(axes)
        if rank_of(array) not in (None, len(given)):
            raise ValidationError(f"xp.permute_dims: {given} does not list every axis of {array}")
        order = distinct_axes(given, len(given))
        if order == tuple(range(len(order))):
            return array
        return self.wrap(self.backend.permute_dims(array.raw, order))

    def moveaxis(self, x: Any, source: Any, destination: Any, /) -> Array:
        array = self._array(x)
        sources, targets = (distinct_axes(axes, array.ndim) for axes in (source, destination))
        if len(sources) != len(targets):
            raise ValidationError(f"xp.moveaxis cannot move the axes {source} to {destination}")
        order = [axis for axis in range(array.ndim) if axis not in sources]
        for target, axis in sorted(zip(targets, sources, strict=True)):
            order.insert(target, axis)
        return self.permute_dims(array, order)

    def matrix_transpose(self, x: Any, /) -> Array:
        array = self._array(x)
        if array.ndim < 2:
            raise ValidationError(f"xp.matrix_transpose needs two axes or more, not {array}")
        return self.moveaxis(array, -1, -2)

    def broadcast_to(self, x: Any, /, shape: Any) -> Array:
        array, sizes = self._array(x), self._sizes(shape)
        if any(size is not None and size < 0 for size in known(sizes)):
            raise ValidationError(f"the shape {known(sizes)} has a negative size")
        if array.known_dims is not None:
            pairs = list(zip(array.shape[::-1], sizes[::-1], strict=False))
            if array.ndim > len(sizes) or any(differ(a, 1) and differ(a, b) for a, b in pairs):
                raise ValidationError(f"{array} does not broadcast to {Shape(known(sizes))}")
            if array.ndim == len(sizes) and all(_is_same(a, b) for a, b in pairs):
                return array
        raw = self.backend.broadcast_to(array.raw, [unwrapped(size) for size in sizes])
        return self._shaped(raw, sizes, sizes)

    def broadcast_shapes(self, *shapes: Any) -> tuple[Size, ...]:
        given = [self._sizes(shape) for shape in shapes]
        Shape([]).broadcast(*map(known, given))  # which raises if the known sizes clash
        columns = itertools.zip_longest(*(sizes[::-1] for sizes in given), fillvalue=1)
        return tuple(functools.reduce(self._stretched, column) for column in columns)[::-1]

    def broadcast_arrays(self, *arrays: Any) -> tuple[Array, ...]:
        given = [self._array(x) for x in arrays]
        shape = self.broadcast_shapes(*(x.shape for x in given))
        return tuple(self.broadcast_to(x, shape) for x in given)

    def _stretched(self, a: Size, b: Size) -> Size:
        if isinstance(a, int):
            return b if a == 1 else a
        if isinstance(b, int):
            return a if b == 1 else b
        return a if a is b else self.where(a == 1, b, a)


def _is_same(a: Size, b: Size) -> bool:
    return a is b or (isinstance(a, int) and isinstance(b, int) and a == b)


def _with_free_size(x: Array, sizes: tuple[Size, ...]) -> tuple[Size, ...]:
    """With the size that is -1 worked out, if the unknown sizes on both sides cancel."""
    dims = known(sizes)
    if dims.count(-1) > 1 or any(size is not None and size < -1 for size in dims):
        raise ValidationError(f"xp.reshape got {dims}, but only one size may be negative: -1")
    is_free = -1 in dims
    wanted = tuple(size for size in sizes if not _is_same(size, -1))
    unknown = [sorted(id(s) for s in side if isinstance(s, Array)) for side in (x.shape, wanted)]
    if unknown[0] != unknown[1]:
        return sizes
    have, need = (
        int(product(tuple(s for s in side if isinstance(s, int)))) for side in (x.shape, wanted)
    )
    fits = need != 0 and have % need == 0 if is_free else have == need
    if not fits:
        raise ValidationError(f"xp.reshape cannot give {x} the shape {dims}")
    return tuple(have // need if _is_same(size, -1) else size for size in sizes)
