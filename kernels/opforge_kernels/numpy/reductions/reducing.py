"""Kernels for Sum and its relatives."""

import math
from typing import Any

import numpy as np

import opforge as of
from opforge_kernels.numpy.pointwise import BASELINE, Array, dtypes, quiet
from opforge_kernels.numpy.quiet import QUIET
from opforge_ops.library import INTEGERS
from opforge_ops.reductions import reducing


def _reduce(ufunc: np.ufunc, x: Array, axes: Array, keep_dims: bool, **options: Any) -> Any:
    return ufunc.reduce(x, tuple(axes.ravel().tolist()), keepdims=keep_dims, **options)


def _accumulator(dtype: of.DType) -> Any:
    """Floats of 16 bits would stall within a few hundred terms."""
    return np.float32 if dtype.kind == "float" and dtype.numpy.itemsize < 4 else dtype.numpy


def _accumulate(ufunc: np.ufunc, x: Array, axes: Array, keep_dims: bool, dtype: of.DType) -> Any:
    along, wide = tuple(axes.ravel().tolist()), _accumulator(dtype)
    run: Any = QUIET.copy().run
    total = run(ufunc.reduce, x, along, wide, None, keep_dims)
    return total if wide is dtype.numpy else run(total.astype, x.dtype)


def _count(x: Array, axes: Array) -> int:
    return math.prod(x.shape[axis] for axis in axes.flat)


@reducing.Sum.kernel(priority=BASELINE)
def sum_(x: Array, axes: Array, *, keep_dims: bool, T: of.DType) -> Any:
    if axes.size == 0:  # as it is in most gradients of ops that broadcast
        return x
    return _accumulate(np.add, x, axes, keep_dims, T)


@reducing.Prod.kernel(priority=BASELINE)
def prod(x: Array, axes: Array, *, keep_dims: bool, T: of.DType) -> Any:
    return _accumulate(np.multiply, x, axes, keep_dims, T)


@reducing.Mean.kernel(priority=BASELINE)
@quiet
def mean(x: Array, axes: Array, *, keep_dims: bool, T: of.DType) -> Any:
    total, count = _reduce(np.add, x, axes, keep_dims, dtype=_accumulator(T)), _count(x, axes)
    if T.kind == "complex":
        count = max(count, 1)
    return (total / count).astype(x.dtype, copy=False)


@reducing.Mean.kernel(T=dtypes(INTEGERS), priority=BASELINE)
def mean_of_integers(x: Array, axes: Array, *, keep_dims: bool) -> Any:
    wide = np.uint64 if x.dtype.kind == "u" else np.int64
    total, count = _reduce(np.add, x, axes, keep_dims, dtype=wide), max(_count(x, axes), 1)
    return ((total - np.fmod(total, count)) // count).astype(x.dtype)


@reducing.Max.kernel(priority=BASELINE)
@quiet
def max_(x: Array, axes: Array, *, keep_dims: bool, T: of.DType) -> Any:
    least = -np.inf if T.kind == "float" else T.limits.min
    return _reduce(np.maximum, x, axes, keep_dims, initial=least)


@reducing.Min.kernel(priority=BASELINE)
@quiet
def min_(x: Array, axes: Array, *, keep_dims: bool, T: of.DType) -> Any:
    greatest = np.inf if T.kind == "float" else T.limits.max
    return _reduce(np.minimum, x, axes, keep_dims, initial=greatest)


@reducing.All.kernel(priority=BASELINE)
def all_(x: Array, axes: Array, *, keep_dims: bool) -> Any:
    return _reduce(np.logical_and, x, axes, keep_dims)


@reducing.Any_.kernel(priority=BASELINE)
def any_(x: Array, axes: Array, *, keep_dims: bool) -> Any:
    return _reduce(np.logical_or, x, axes, keep_dims)
