"""Kernels that combine or rank the elements along some axes."""

import math
from typing import Any

from opforge_kernels.array_api.base import (
    ARRAY_API,
    COMPLEX,
    FLOATS,
    INTEGERS,
    Array,
    Namespace,
    NativeType,
    greatest_float,
    quiet,
    widen,
    widened,
)
from opforge_kernels.array_api.sizes import is_empty
from opforge_kernels.array_api.slicing import along
from opforge_kernels.numpy.pointwise import Kernel, dtypes
from opforge_ops import channels
from opforge_ops.library import SIGNED
from opforge_ops.reductions import accumulating, ranking, reducing


def _reduce(function: Kernel, x: Array, axes: Array, keep_dims: bool) -> Array:
    return function(x, axis=tuple(axes.ravel().tolist()), keepdims=keep_dims) if axes.size else x


def _reduce_or(
    xp: Namespace, function: Kernel, x: Array, axes: Array, keep_dims: bool, of_nothing: float
) -> Array:
    """For a function that libraries refuse to apply to no elements."""
    if is_empty(x):
        return xp.full(_reduce(xp.sum, x, axes, keep_dims).shape, of_nothing, dtype=x.dtype)
    return _reduce(function, x, axes, keep_dims)


@reducing.Sum.kernel(**ARRAY_API)
@widened
def sum_(x: Array, axes: Array, *, keep_dims: bool, xp: Namespace) -> Array:
    return xp.astype(_reduce(xp.sum, x, axes, keep_dims), x.dtype, copy=False)


@reducing.Prod.kernel(**ARRAY_API, T="realnumbertype")
@widened
def prod(x: Array, axes: Array, *, keep_dims: bool, xp: Namespace) -> Array:
    return xp.astype(_reduce(xp.prod, x, axes, keep_dims), x.dtype, copy=False)


# A mean of integers needs a sum of 64 bits, which JAX lacks by default.
@reducing.Mean.kernel(**ARRAY_API, T=FLOATS)
@widened
def mean(x: Array, axes: Array, *, keep_dims: bool, xp: Namespace) -> Array:
    return _reduce_or(xp, xp.mean, x, axes, keep_dims, math.nan)


@reducing.Max.kernel(**ARRAY_API, T=FLOATS)
@widened
def max_(x: Array, axes: Array, *, keep_dims: bool, xp: Namespace) -> Array:
    return _reduce_or(xp, xp.max, x, axes, keep_dims, -math.inf)


@reducing.Max.kernel(**ARRAY_API, T=INTEGERS)
def max_of_integers(x: Array, axes: Array, *, keep_dims: bool, xp: Namespace) -> Array:
    return _reduce_or(xp, xp.max, x, axes, keep_dims, xp.iinfo(x.dtype).min)


@reducing.Min.kernel(**ARRAY_API, T=FLOATS)
@widened
def min_(x: Array, axes: Array, *, keep_dims: bool, xp: Namespace) -> Array:
    return _reduce_or(xp, xp.min, x, axes, keep_dims, math.inf)


@reducing.Min.kernel(**ARRAY_API, T=INTEGERS)
def min_of_integers(x: Array, axes: Array, *, keep_dims: bool, xp: Namespace) -> Array:
    return _reduce_or(xp, xp.min, x, axes, keep_dims, xp.iinfo(x.dtype).max)


@reducing.All.kernel(**ARRAY_API)
def all_(x: Array, axes: Array, *, keep_dims: bool, xp: Namespace) -> Array:
    return _reduce(xp.all, x, axes, keep_dims)


@reducing.Any_.kernel(**ARRAY_API)
def any_(x: Array, axes: Array, *, keep_dims: bool, xp: Namespace) -> Array:
    return _reduce(xp.any, x, axes, keep_dims)


@channels.BiasAddGrad.kernel(**ARRAY_API)
@widened
def bias_add_grad(dy: Array, *, data_format: str, xp: Namespace) -> Array:
    kept = channels.channel_axis(data_format) % dy.ndim
    total = xp.sum(dy, axis=tuple(axis for axis in range(dy.ndim) if axis != kept))
    return xp.astype(total, dy.dtype, copy=False)


# Floats of 16 bits are rounded after each term, which no library's scan can be relied on to do.
# TensorFlow cannot compile a scan of unsigned integers.
_SCANNED = ["float", "double", *dtypes(SIGNED)]


@accumulating.Cumsum.kernel(**ARRAY_API, T=_SCANNED + COMPLEX)
def cumsum(x: Array, axis: Array, *, exclusive: bool, reverse: bool, xp: Namespace) -> Array:
    return _scan(xp, xp.cumulative_sum, x, axis.item() % x.ndim, exclusive, reverse)


@accumulating.Cumprod.kernel(**ARRAY_API, T=_SCANNED)
def cumprod(x: Array, axis: Array, *, exclusive: bool, reverse: bool, xp: Namespace) -> Array:
    return _scan(xp, xp.cumulative_prod, x, axis.item() % x.ndim, exclusive, reverse)


@quiet
def _scan(
    xp: Namespace, function: Kernel, x: Array, axis: int, exclusive: bool, reverse: bool
) -> Array:
    terms = xp.flip(x, axis=axis) if reverse else x
    totals = xp.astype(function(terms, axis=axis, include_initial=exclusive), x.dtype, copy=False)
    if exclusive:
        totals = totals[along(axis, slice(None, -1))]
    return xp.flip(totals, axis=axis) if reverse else totals


# An index of 16 bits has to be checked against the size of the axis, which may be unknown.
_INDICES: dict[str, Any] = {**ARRAY_API, "output_type": ["int32", "int64"]}


@ranking.ArgMax.kernel(**_INDICES, T=INTEGERS)
def arg_max(x: Array, axis: Array, *, output_type: NativeType, xp: Namespace) -> Array:
    return xp.astype(xp.argmax(x, axis=axis.item()), output_type, copy=False)


@ranking.ArgMin.kernel(**_INDICES, T=INTEGERS)
def arg_min(x: Array, axis: Array, *, output_type: NativeType, xp: Namespace) -> Array:
    return xp.astype(xp.argmin(x, axis=axis.item()), output_type, copy=False)


@ranking.ArgMax.kernel(**_INDICES, T=FLOATS)
def arg_max_of_floats(x: Array, axis: Array, *, output_type: NativeType, xp: Namespace) -> Array:
    wide, least = widen(xp, x), -greatest_float(xp, x.dtype)
    numbers = xp.where(wide > least, wide, least)  # most libraries would pick a NaN
    return arg_max(numbers, axis, output_type=output_type, xp=xp)


@ranking.ArgMin.kernel(**_INDICES, T=FLOATS)
def arg_min_of_floats(x: Array, axis: Array, *, output_type: NativeType, xp: Namespace) -> Array:
    return arg_max_of_floats(-x, axis, output_type=output_type, xp=xp)
