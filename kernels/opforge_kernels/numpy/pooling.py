"""Pooling, along one axis at a time: a window of `h * w` then costs only `h + w` operations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import opforge as of
from opforge_kernels.numpy.pointwise import BASELINE, Array
from opforge_kernels.numpy.widening import widened
from opforge_kernels.numpy.windows import windows, zeroed_windows
from opforge_ops.pooling import (
    AvgPool,
    AvgPool3D,
    AvgPool3DGrad,
    AvgPoolGrad,
    MaxPool,
    MaxPool3D,
    MaxPool3DGrad,
    MaxPool3DGradGrad,
    MaxPoolGrad,
    MaxPoolGradGrad,
)
from opforge_ops.windows import Slide, Window

_FEW_TAPS = 16
"""NumPy reduces a short axis several times slower than it combines that many arrays."""


@MaxPool.kernel(priority=BASELINE)
@MaxPool3D.kernel(priority=BASELINE)
@widened
def max_pool(input: Array, *, T: of.DType, **attrs: Any) -> Array:
    lowest = T.limits.min
    for axis, slide in pooling_slides(input.shape, attrs).items():
        input = _pool(np.fmax, input, axis, slide, lowest)
    return input


@MaxPoolGrad.kernel(priority=BASELINE)
@MaxPool3DGrad.kernel(priority=BASELINE)
@widened
def max_pool_grad(orig_input: Array, orig_output: Array, grad: Array, **attrs: Any) -> Array:
    dx = np.zeros(orig_input.size, grad.dtype)
    if dx.size:  # an empty image still has windows if it is padded
        np.add.at(dx, _winners(orig_input, attrs).ravel(), grad.ravel())
    return dx.reshape(orig_input.shape)


@MaxPoolGradGrad.kernel(priority=BASELINE)
@MaxPool3DGradGrad.kernel(priority=BASELINE)
@widened
def max_pool_grad_grad(orig_input: Array, orig_output: Array, grad: Array, **attrs: Any) -> Array:
    return grad.take(_winners(orig_input, attrs))


@AvgPool.kernel(priority=BASELINE)
@AvgPool3D.kernel(priority=BASELINE)
@widened
def avg_pool(value: Array, **attrs: Any) -> Array:
    for axis, slide in pooling_slides(value.shape, attrs).items():
        value = _pool(np.add, value, axis, slide, 0)
        value /= _along(axis, _counts(slide), value).astype(value.dtype)
    return value


@AvgPoolGrad.kernel(priority=BASELINE)
@AvgPool3DGrad.kernel(priority=BASELINE)
@widened
def avg_pool_grad(orig_input_shape: Array, grad: Array, **attrs: Any) -> Array:
    for axis, slide in pooling_slides(orig_input_shape.tolist(), attrs).items():
        share = grad / _along(axis, _counts(slide), grad).astype(grad.dtype)
        shape = (*grad.shape[:axis], slide.size, *grad.shape[axis + 1 :])
        grad, view = zeroed_windows(shape, grad.dtype, {axis: slide})
        # Windows overlap, so add to one tap of each at a time, or to one window if they are fewer.
        if slide.taps <= slide.steps:
            for tap in np.moveaxis(view, -1, 0):
                tap += share
        else:
            for window, part in zip(view.swapaxes(0, axis), share.swapaxes(0, axis), strict=True):
                window += part[..., None]
    return grad


def _pool(combine: np.ufunc, x: Array, axis: int, slide: Slide, identity: Any) -> Array:
    view = windows(x, {axis: slide}, identity)
    result = np.full(view.shape[:-1], identity, x.dtype)
    if slide.taps > _FEW_TAPS:
        combine.reduce(view, axis=-1, initial=identity, out=result)
    else:
        for tap in range(slide.taps):
            combine(result, view[..., tap], out=result)
    return result


def pooling_slides(shape: Sequence[int], attrs: dict[str, Any]) -> dict[int, Slide]:
    """The slides along the axes of space, or else along channels if those are what is pooled."""
    window, ksize = Window.from_attrs(attrs), attrs["ksize"]
    axes = [axis for axis in window.axes("C") if ksize[axis] > 1] or window.spatial_axes
    return {axis: _trimmed(window.slide(axis, shape[axis], ksize[axis])) for axis in axes}


def _trimmed(slide: Slide) -> Slide:
    """Without the taps that only ever meet padding, so that a vast window costs no more."""
    before = min(slide.before, max(slide.steps - 1, 0) * slide.stride)
    taps = min(slide.taps - slide.before, slide.size) + before
    return slide._replace(before=before, taps=max(taps, 1))


def _along(axis: int, vector: Array, x: Array) -> Array:
    """Shaped to broadcast along an axis of `x`."""
    return vector.reshape(len(vector), *[1] * (x.ndim - 1 - axis))


def _starts(slide: Slide) -> Array:
    """Where each window starts."""
    return np.arange(slide.steps) * slide.stride - slide.before


def _counts(slide: Slide) -> Array:
    """How many of each window's taps are not padding."""
    starts = _starts(slide)
    stops = np.minimum(starts + slide.taps, slide.size)
    counts: Array = stops - np.maximum(starts, 0)
    return counts


def _winners(x: Array, attrs: dict[str, Any]) -> Array:
    """The flat index of the first of the greatest values in each window."""
    lowest = attrs.get("TInput", attrs["T"]).limits.min
    x, index = np.fmax(x, lowest), np.arange(x.size).reshape(x.shape)
    # The last axis comes first, so that a tie goes to the first in row-major order.
    for axis, slide in reversed(pooling_slides(x.shape, attrs).items()):
        taps = windows(x, {axis: slide}, lowest).argmax(axis=-1)
        chosen = np.maximum(_along(axis, _starts(slide), x) + taps, 0)  # padding must not win a tie
        x, index = np.take_along_axis(x, chosen, axis), np.take_along_axis(index, chosen, axis)
    return index
