"""Kernels that find where the greatest or least elements are."""

import heapq
from typing import Any

import numpy as np

import opforge as of
from opforge_kernels.numpy.pointwise import BASELINE, Array, quiet
from opforge_ops.reductions import ranking


@ranking.ArgMax.kernel(priority=BASELINE)
@quiet
def arg_max(x: Array, axis: Array, *, T: of.DType, output_type: of.DType) -> Any:
    numbers = np.fmax(x, T.limits.min) if T.kind == "float" else x  # NumPy would pick a NaN
    return numbers.argmax(int(axis)).astype(output_type.numpy, copy=False)


@ranking.ArgMin.kernel(priority=BASELINE)
@quiet
def arg_min(x: Array, axis: Array, *, T: of.DType, output_type: of.DType) -> Any:
    numbers = np.fmin(x, T.limits.max) if T.kind == "float" else x
    return numbers.argmin(int(axis)).astype(output_type.numpy, copy=False)


@ranking.TopKV2.kernel(priority=BASELINE)
def top_k(
    x: Array, k: Array, *, sorted: bool, T: of.DType, index_type: of.DType
) -> tuple[Array, Array]:
    keys = x.astype(np.float32) if T.kind == "float" and x.itemsize < 4 else x
    arrange = _in_heap_order if not sorted and 1 < k < x.shape[-1] else _greatest_first
    indices = arrange(keys, int(k))
    return np.take_along_axis(x, indices, -1), indices.astype(index_type.numpy)


def _greatest_first(x: Array, k: int) -> Array:
    # A stable sort ascends, so do it back to front for the earlier of two equals to come first.
    chosen = _greatest(x, k)[..., ::-1]
    order = np.take_along_axis(x, chosen, -1).argsort(kind="stable")[..., ::-1]
    return np.take_along_axis(chosen, order, -1)


def _in_heap_order(x: Array, k: int) -> Array:
    """The order that TensorFlow's CPU kernel leaves, so that a graph gives the same output here.

    It keeps the best so far in a min-heap. Each step depends on the last, so this is a loop.
    """
    size = x.shape[-1]
    worst_first = size - 1 - x[..., ::-1].argsort(kind="stable")
    heaps = []
    for row in worst_first.argsort().reshape(-1, size):
        merits = row.tolist()
        heap = merits[: k + 1]
        heapq.heapify(heap)
        heapq.heappop(heap)
        for merit in merits[k + 1 :]:
            if merit > heap[0]:  # `heapreplace` would leave another order
                heapq.heappop(heap)
                heapq.heappush(heap, merit)
        heaps.append(heap)
    return np.take_along_axis(worst_first, np.array(heaps, np.intp).reshape(*x.shape[:-1], k), -1)


def _greatest(x: Array, k: int) -> Any:
    """The ascending indices of the `k` greatest elements of each row, found in linear time."""
    if k == 0:
        return np.empty((*x.shape[:-1], 0), np.intp)
    cutoff = np.partition(x, -k)[..., -k, None]
    chosen = ~(x < cutoff)
    if np.count_nonzero(chosen) > k * cutoff.size:  # some row has ties or NaN at its cutoff
        is_nan, cutoff_is_nan = np.isnan(x), np.isnan(cutoff)
        above = (x > cutoff) | (is_nan & ~cutoff_is_nan)
        tied = (x == cutoff) | (is_nan & cutoff_is_nan)
        places_left = k - above.sum(-1, keepdims=True)
        chosen = above | (tied & (tied.cumsum(-1) <= places_left))
    return (np.flatnonzero(chosen) % x.shape[-1]).reshape(*x.shape[:-1], k)
