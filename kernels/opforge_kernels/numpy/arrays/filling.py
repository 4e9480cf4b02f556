"""Kernels that make a tensor from a few scalars."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opforge_kernels.numpy.pointwise import BASELINE, Array, quiet
from opforge_ops.arrays import filling


def zeros(shape: Sequence[int], like: Array) -> Array:
    """Zeros of the dtype of `like`. For strings that is "", or b"" if `like` has bytes."""
    if not like.dtype.hasobject:
        return np.zeros(shape, like.dtype)
    return np.full(shape, like.flat[0][:0] if like.size else "", object)


@filling.Fill.kernel(priority=BASELINE)
def fill(dims: Array, value: Array) -> Array:
    return np.full(dims.tolist(), value.reshape(()), value.dtype)


@filling.ZerosLike.kernel(priority=BASELINE)
def zeros_like(x: Array) -> Array:
    return zeros(x.shape, x)


@filling.OnesLike.kernel(priority=BASELINE)
def ones_like(x: Array) -> Array:
    return np.ones(x.shape, x.dtype)


@filling.Range.kernel(priority=BASELINE)
@quiet
def range_(start: Array, limit: Array, delta: Array) -> Any:
    if start.dtype.kind in "iu" and delta.item() == 1:
        return np.arange(start.item(), limit.item(), dtype=start.dtype)
    steps = np.arange(filling.range_length(start, limit, delta)).astype(start.dtype, copy=False)
    return start + steps * delta  # an integer product may wrap around, but then the sum wraps back


@filling.OneHot.kernel(priority=BASELINE)
def one_hot(indices: Array, depth: Array, on_value: Array, off_value: Array, *, axis: int) -> Array:
    flat, size = indices.ravel(), int(depth)
    rows = np.full((flat.size, size), off_value, off_value.dtype)
    in_range = np.flatnonzero((flat >= 0) & (flat < size))
    rows[in_range, flat[in_range]] = on_value
    return np.moveaxis(rows.reshape(*indices.shape, size), -1, axis)
