"""Kernels for running totals, and for totals by segment."""

import numpy as np

from opforge_kernels.numpy.arrays.scattering import combine_rows
from opforge_kernels.numpy.pointwise import BASELINE, Array, quiet
from opforge_ops.reductions import accumulating


def _scan(ufunc: np.ufunc, x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    result = np.empty(x.shape, x.dtype)
    step = -1 if reverse else 1
    terms, totals = x.swapaxes(0, axis)[::step], result.swapaxes(0, axis)[::step]
    if exclusive:
        totals[:1] = ufunc.identity
        terms, totals = terms[:-1], totals[1:]
    ufunc.accumulate(terms, dtype=x.dtype, out=totals)
    return result


@accumulating.Cumsum.kernel(priority=BASELINE)
@quiet
def cumsum(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    return _scan(np.add, x, int(axis), exclusive, reverse)


@accumulating.Cumprod.kernel(priority=BASELINE)
@quiet
def cumprod(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    return _scan(np.multiply, x, int(axis), exclusive, reverse)


def _by_segment(ufunc: np.ufunc, data: Array, segment_ids: Array, count: int) -> Array:
    if (greatest := int(segment_ids.max(initial=-1))) >= count:
        raise IndexError(f"segment id {greatest} must be less than num_segments, which is {count}")
    # A spare last row takes the parts that are dropped.
    totals = np.full((count + 1, *data.shape[segment_ids.ndim :]), ufunc.identity, data.dtype)
    combine_rows(ufunc, totals, np.maximum(segment_ids, -1, dtype=np.intp), data)
    return totals[:-1]


@accumulating.UnsortedSegmentSum.kernel(priority=BASELINE)
@quiet
def unsorted_segment_sum(data: Array, segment_ids: Array, num_segments: Array) -> Array:
    return _by_segment(np.add, data, segment_ids, int(num_segments))


@accumulating.UnsortedSegmentProd.kernel(priority=BASELINE)
@quiet
def unsorted_segment_prod(data: Array, segment_ids: Array, num_segments: Array) -> Array:
    return _by_segment(np.multiply, data, segment_ids, int(num_segments))
