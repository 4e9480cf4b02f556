"""Kernels that pick elements by position."""

from typing import Any

import numpy as np

from opforge_kernels.numpy.arrays.filling import zeros
from opforge_kernels.numpy.pointwise import BASELINE, Array
from opforge_ops.arrays import selecting, strided


@selecting.Slice.kernel(priority=BASELINE)
def slice_(x: Array, begin: Array, size: Array) -> Array:
    bounds = zip(begin.tolist(), size.tolist(), strict=True)
    box: list[Any] = [slice(start, None if n == -1 else start + n) for start, n in bounds]
    return x[*box, ...]


@strided.StridedSlice.kernel(priority=BASELINE)
def strided_slice(x: Array, begin: Array, end: Array, strides: Array, **masks: Any) -> Any:
    return x[strided.index_key(begin.tolist(), end.tolist(), strides.tolist(), masks)]


@strided.StridedSliceGrad.kernel(priority=BASELINE)
def strided_slice_grad(
    shape: Array, begin: Array, end: Array, strides: Array, dy: Array, **masks: Any
) -> Array:
    whole = zeros(shape.tolist(), dy)
    whole[strided.index_key(begin.tolist(), end.tolist(), strides.tolist(), masks)] = dy
    return whole


@selecting.GatherV2.kernel(priority=BASELINE)
def gather(params: Array, indices: Array, axis: Array, *, batch_dims: int) -> Array:
    along = int(axis) % params.ndim
    outer, size, inner = params.shape[:along], params.shape[along], params.shape[along + 1 :]
    if indices.size and not 0 <= int(indices.min()) <= int(indices.max()) < size:
        stray = indices.min() if indices.min() < 0 else indices.max()
        raise IndexError(f"index {stray} is outside [0, {size}), the range of axis {along}")
    batch, picks = indices.shape[:batch_dims], indices.shape[batch_dims:]
    if not batch:
        return params.take(indices.ravel(), along).reshape(outer + picks + inner)
    # Index each axis before `along` by its own positions, so that the batch axes pair up.
    places = np.indices(outer + (1,) * len(picks), sparse=True)[:along]
    aligned = indices.reshape(batch + (1,) * (along - len(batch)) + picks)
    return params[*places, aligned]


@selecting.ReverseV2.kernel(priority=BASELINE)
def reverse(x: Array, axes: Array) -> Array:
    return np.flip(x, tuple(axes.tolist())) if axes.size else x
