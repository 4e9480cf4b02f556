"""Kernels that cut parts out of a tensor, and the one that puts a part back."""

import itertools
from collections.abc import Sequence
from typing import Any

from opforge_kernels.array_api.arrays import MOVING, padded
from opforge_kernels.array_api.base import Array, Namespace
from opforge_kernels.array_api.sizes import is_known, require
from opforge_ops.arrays import joining, selecting, strided

_WHOLE = slice(None)


def along(axis: int, part: slice | int) -> tuple[Any, ...]:
    """The key that indexes one axis, counted from the start."""
    return *[_WHOLE] * axis, part, ...


@joining.Unpack.kernel(**MOVING)
def unpack(value: Array, *, num: int, axis: int) -> list[Array]:
    require(value.shape[axis] == num, f"axis {axis} has size {num}")
    return [value[along(axis % value.ndim, index)] for index in range(num)]


@joining.Split.kernel(**MOVING)
def split(axis: Array, value: Array, *, num_split: int) -> list[Array]:
    return _cut(value, [value.shape[axis.item()] // num_split] * num_split, axis.item())


@joining.SplitV.kernel(**MOVING)
def split_v(value: Array, size_splits: Array, axis: Array) -> list[Array]:
    lengths = joining.split_lengths(value.shape[axis.item()], size_splits.tolist())
    return _cut(value, lengths, axis.item())


def _cut(x: Array, lengths: Sequence[Any], axis: int) -> list[Array]:
    require(sum(lengths) == x.shape[axis], f"the parts add up to axis {axis}")
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [x[along(axis % x.ndim, _in_bounds(slice(*ends), x.shape[axis]))] for ends in bounds]


@selecting.Slice.kernel(**MOVING)
def slice_(x: Array, begin: Array, size: Array) -> Array:
    box = []
    for start, length, total in zip(begin.tolist(), size.tolist(), x.shape, strict=True):
        reach = start + max(length, 0)
        require(reach == 0 or reach <= total, "the slice lies within the input")
        box.append(_in_bounds(slice(start, None if length == -1 else reach), total))
    return x[*box, ...]


@strided.StridedSlice.kernel(**MOVING)
def strided_slice(
    x: Array, begin: Array, end: Array, strides: Array, *, xp: Namespace, **masks: Any
) -> Array:
    key = _key(begin, end, strides, masks, x.ndim)
    axes = [place for place, part in enumerate(key) if part is not None]
    for axis, place in enumerate(axes):
        part, size = key[place], x.shape[axis]
        if isinstance(part, int):
            require(-size <= part < size, f"index {part} is in range")
            continue
        if part.step < 0:  # PyTorch takes no negative step
            x, part = xp.flip(x, axis=axis), _mirrored(part)
        key[place] = _in_bounds(part, size)
    return x[*key, ...]


@strided.StridedSliceGrad.kernel(**MOVING)
def strided_slice_grad(
    shape: Array,
    begin: Array,
    end: Array,
    strides: Array,
    dy: Array,
    *,
    xp: Namespace,
    **masks: Any,
) -> Array:
    sizes = shape.tolist()
    dy_shape = tuple(map(int, dy.shape))  # this raises for a size that could not be checked
    if 0 in dy_shape:
        return xp.zeros(tuple(sizes), dtype=dy.dtype)
    key = [part for part in _key(begin, end, strides, masks, len(sizes)) if part is not None]
    places = [_places(part, size) for part, size in zip(key, sizes, strict=True)]
    dx, widths = xp.reshape(dy, tuple(map(len, places))), []
    for axis, (taken, size) in enumerate(zip(places, sizes, strict=True)):
        if taken.step < 0:
            dx, taken = xp.flip(dx, axis=axis), taken[::-1]
        if len(taken) > 1 and taken.step > 1:
            dx = _spaced(xp, dx, axis, taken.step)
        widths.append((taken[0], size - 1 - taken[-1]))
    return padded(xp, dx, widths, xp.zeros((), dtype=dy.dtype))


def _key(begin: Array, end: Array, strides: Array, masks: dict[str, Any], rank: int) -> list[Any]:
    """The key of a strided slice, with its ellipsis written out."""
    key = list(strided.index_key(begin.tolist(), end.tolist(), strides.tolist(), masks))
    skipped = rank - sum(part is not None and part is not ... for part in key)
    place = key.index(...)
    return [*key[:place], *[slice(None, None, 1)] * skipped, *key[place + 1 :]]


def _in_bounds(part: slice, size: Any) -> slice:
    """The standard leaves a slice open that ends outside its axis. Compilers clamp it."""
    if not is_known(size):
        return part
    taken = range(size)[part]
    return slice(taken[0], taken[-1] + 1, min(taken.step, size)) if taken else slice(0, 0)


def _mirrored(part: slice) -> slice:
    """The slice that takes the same elements once their axis has been flipped."""
    start, stop = (None if bound is None else -1 - bound for bound in (part.start, part.stop))
    return slice(start, stop, -part.step)


def _places(part: slice | int, size: int) -> range:
    return range(size)[part] if isinstance(part, slice) else range(part % size, part % size + 1)


def _spaced(xp: Namespace, x: Array, axis: int, step: int) -> Array:
    """With `step - 1` zeros between neighbours along an axis."""
    widths = [*[(0, 0)] * (axis + 1), (0, step - 1)]
    runs = padded(xp, xp.expand_dims(x, axis=axis + 1), widths, xp.zeros((), dtype=x.dtype))
    length = x.shape[axis] * step
    joined = xp.reshape(runs, (*x.shape[:axis], length, *x.shape[axis + 1 :]))
    return joined[along(axis, slice(length - step + 1))]
