"""Functions that join, split, repeat and reorder arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from opforge.array_api.array import Array, unwrapped
from opforge.array_api.axes import as_tuple, distinct_axes, known, one_axis, rank_of
from opforge.array_api.indexing import Indexing
from opforge.array_api.promotion import ANYTHING
from opforge.errors import ValidationError


class Joining(Indexing):
    def concat(self, arrays: Sequence[Any], /, *, axis: int | None = 0) -> Array:
        parts = self._joined("concat", arrays)
        if axis is None:
            parts, axis = [self.reshape(part, -1) for part in parts], 0
        along = one_axis(axis, rank_of(parts[0]))
        if len(parts) == 1:
            return parts[0]
        return self.wrap(self.backend.concat([part.raw for part in parts], along))

    def stack(self, arrays: Sequence[Any], /, *, axis: int = 0) -> Array:
        parts = self._joined("stack", arrays)
        rank = rank_of(parts[0])
        along = one_axis(axis, None if rank is None else rank + 1)
        return self.wrap(self.backend.stack([part.raw for part in parts], along))

    def unstack(self, x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
        array = self._array(x)
        along = one_axis(axis, array.ndim)
        count = operator.index(array.shape[along])
        return tuple(array[(*[slice(None)] * along, index)] for index in range(count))

    def flip(self, x: Any, /, *, axis: Any = None) -> Array:
        array = self._array(x)
        axes = range(array.ndim) if axis is None else distinct_axes(axis, array.ndim)
        return array[tuple(slice(None, None, -1 if i in axes else None) for i in range(array.ndim))]

    def roll(self, x: Any, /, shift: Any, *, axis: Any = None) -> Array:
        array = self._array(x)
        if axis is None:
            return self.reshape(self.roll(self.reshape(array, -1), shift, axis=0), array.shape)
        shifts, axes = self._sizes(shift), as_tuple(axis)
        if len(shifts) not in (1, len(axes)):
            raise ValidationError(f"xp.roll got {len(shifts)} shifts for the axes {axes}")
        rolled = array
        for along, steps in zip(axes, shifts * len(axes), strict=False):
            cut = -steps % self._at_least(array.shape[one_axis(along, array.ndim)], 1)
            ends = self._between(rolled, along, cut, None), self._between(rolled, along, None, cut)
            rolled = self._shaped(self.concat(ends, axis=along).raw, array.shape, [cut])
        return rolled

    def tile(self, x: Any, repetitions: Any, /) -> Array:
        array, counts = self._array(x), self._sizes(repetitions)
        array = self.expand_dims(array, range(len(counts) - array.ndim))
        counts = (1,) * (array.ndim - len(counts)) + counts
        if not counts:
            return array
        raw = self.backend.tile(array.raw, [unwrapped(count) for count in counts])
        if None in known(counts):
            pairs = zip(known(array.shape), known(counts), strict=True)
            dims = tuple(None if a is None or b is None else a * b for a, b in pairs)
            raw = self.backend.with_dims(raw, dims)
        return self.wrap(raw)

    def repeat(self, x: Any, repeats: Any, /, *, axis: int | None = None) -> Array:
        array = self.reshape(x, -1) if axis is None else self._array(x)
        along = one_axis(axis or 0, array.ndim)
        counts = self._sizes(repeats)
        if len(counts) > 1:
            return self._repeat_unevenly(array, counts, along)
        (count,), shape = counts, array.shape
        times = [count if i == along + 1 else 1 for i in range(array.ndim + 1)]
        copies = self.tile(self.expand_dims(array, along + 1), times)
        return self.reshape(copies, (*shape[:along], shape[along] * count, *shape[along + 1 :]))

    def _repeat_unevenly(self, x: Array, counts: Sequence[Any], axis: int) -> Array:
        """The counts decide the result's shape, so their data must be at hand."""
        if operator.index(x.shape[axis]) != len(counts):
            raise ValidationError(f"xp.repeat got {len(counts)} counts for axis {axis} of {x}")
        places = np.repeat(np.arange(len(counts)), [operator.index(count) for count in counts])
        return self.take(x, places, axis=axis)

    def _joined(self, name: str, arrays: Sequence[Any]) -> list[Array]:
        if not len(arrays):
            raise ValidationError(f"xp.{name} needs at least one array")
        return self._promoted(name, ANYTHING, *arrays, may_be_weak=False)
