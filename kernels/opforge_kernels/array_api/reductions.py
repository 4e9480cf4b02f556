"""Reductions, and the softmaxes that are built on them."""

import math
from typing import Any

import opforge as of
from opforge_kernels.array_api.table import FLOATS, REALS, Array, Library, kernel, widened
from opforge_ops import channels
from opforge_ops.reductions import reducing
from opforge_ops.softmax import LogSoftmax, Softmax


def _reduce(function: Any, x: Array, axes: Array, keep_dims: bool) -> Array:
    return function(x, axis=tuple(axes.ravel().tolist()), keepdims=keep_dims) if axes.size else x


@kernel(reducing.Sum, T=REALS)
@widened
def sum_(xp: Library, x: Array, axes: Array, *, keep_dims: bool) -> Array:
    return xp.astype(_reduce(xp.sum, x, axes, keep_dims), x.dtype, copy=False)


@kernel(reducing.Prod, T=REALS)
@widened
def prod(xp: Library, x: Array, axes: Array, *, keep_dims: bool) -> Array:
    return xp.astype(_reduce(xp.prod, x, axes, keep_dims), x.dtype, copy=False)


@kernel(reducing.Mean, T=FLOATS)
@widened
def mean(xp: Library, x: Array, axes: Array, *, keep_dims: bool) -> Array:
    count = math.prod(x.shape[axis] for axis in axes.flat)
    return _reduce(xp.sum, x, axes, keep_dims) / float(count)


@kernel(reducing.Max, T=REALS)
def max_(xp: Library, x: Array, axes: Array, *, keep_dims: bool, T: of.DType) -> Array:
    if x.size:
        return _reduce(xp.max, x, axes, keep_dims)
    least = -math.inf if T.kind == "float" else int(T.limits.min)
    return xp.full(_reduce(xp.sum, x, axes, keep_dims).shape, least, dtype=x.dtype)


@kernel(reducing.Min, T=REALS)
def min_(xp: Library, x: Array, axes: Array, *, keep_dims: bool, T: of.DType) -> Array:
    if x.size:
        return _reduce(xp.min, x, axes, keep_dims)
    greatest = math.inf if T.kind == "float" else int(T.limits.max)
    return xp.full(_reduce(xp.sum, x, axes, keep_dims).shape, greatest, dtype=x.dtype)


@kernel(reducing.All)
def all_(xp: Library, x: Array, axes: Array, *, keep_dims: bool) -> Array:
    return _reduce(xp.all, x, axes, keep_dims)


@kernel(reducing.Any_)
def any_(xp: Library, x: Array, axes: Array, *, keep_dims: bool) -> Array:
    return _reduce(xp.any, x, axes, keep_dims)


@kernel(channels.BiasAddGrad, T=FLOATS)
@widened
def bias_add_grad(xp: Library, dy: Array, *, data_format: str) -> Array:
    kept = channels.channel_axis(data_format) % dy.ndim
    return xp.sum(dy, axis=tuple(axis for axis in range(dy.ndim) if axis != kept))


@kernel(Softmax, T=FLOATS)
@widened
def softmax(xp: Library, logits: Array) -> Array:
    weights = xp.exp(_shifted(xp, logits))
    weights /= xp.sum(weights, axis=-1, keepdims=True)
    return weights


@kernel(LogSoftmax, T=FLOATS)
@widened
def log_softmax(xp: Library, logits: Array) -> Array:
    shifted = _shifted(xp, logits)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=-1, keepdims=True))


def _shifted(xp: Library, logits: Array) -> Array:
    """With the greatest of each row moved to 0, so that `exp` cannot overflow."""
    return logits - xp.max(logits, axis=-1, keepdims=True) if logits.size else logits
