"""Convolution and pooling, tap by tap: what one place in a window meets is a strided slice."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from opforge_kernels.array_api.arrays import padded
from opforge_kernels.array_api.base import (
    ARRAY_API,
    FLOATS,
    Array,
    Namespace,
    greatest_float,
    widen,
    widened,
)
from opforge_kernels.array_api.sizes import is_empty, is_known
from opforge_kernels.numpy.pointwise import BASELINE
from opforge_kernels.numpy.pooling import pooling_slides
from opforge_ops.convolution import Conv2D, Conv3D, DepthwiseConv2dNative
from opforge_ops.pooling import MaxPool, MaxPool3D
from opforge_ops.windows import Slide, Window

_ON_A_GPU: dict[str, Any] = {**ARRAY_API, "device": "cuda"}
_LAST_RESORT: dict[str, Any] = {**ARRAY_API, "priority": BASELINE - 1}
"""On a CPU, a call back to the NumPy kernel or the tuned one is several times faster."""

_BLOCK_ELEMENTS = 1 << 26
"""Windows overlap, so a copy of them all can be many times the input. Copy this much at once."""


@Conv2D.kernel(**_ON_A_GPU, T=FLOATS)
@Conv2D.kernel(**_LAST_RESORT, T=FLOATS)
@Conv3D.kernel(**_ON_A_GPU)
@Conv3D.kernel(**_LAST_RESORT)
@widened
def convolve(input: Array, filter: Array, *, xp: Namespace, **attrs: Any) -> Array:
    images, slides = _channels_last(xp, input, filter, attrs)
    *window, depth, filters = filter.shape
    positions = (images.shape[0], *(slide.steps for slide in slides.values()))
    rows, places, channels = math.prod(positions), math.prod(window), images.shape[-1]
    groups = channels // depth
    if is_empty(images) or 0 in (filters, *positions[1:]):
        return _restored(xp, xp.zeros((*positions, filters), dtype=filter.dtype), attrs)
    # Both factors are a matrix for each group, whose inner axis runs over taps and channels.
    weights = xp.reshape(filter, (places * depth, groups, filters // groups))
    weights = xp.permute_dims(weights, (1, 0, 2))
    taps = _taps(xp, images, slides, 0)
    at_once = max(_BLOCK_ELEMENTS // (rows * channels), 1) if is_known(rows) else window[-1]

    def products() -> Iterator[Array]:
        for first in range(0, places, at_once):
            block = [
                xp.reshape(tap, (*positions, groups, depth))
                for tap in itertools.islice(taps, at_once)
            ]
            patches = xp.reshape(xp.concat(block, axis=-1), (rows, groups, len(block) * depth))
            part = weights[:, first * depth : (first + len(block)) * depth, :]
            if groups == 1:
                yield patches[:, 0, :] @ part[0, :, :]
            else:
                yield xp.permute_dims(xp.permute_dims(patches, (1, 0, 2)) @ part, (1, 0, 2))

    total = functools.reduce(xp.add, products())
    return _restored(xp, xp.reshape(total, (*positions, filters)), attrs)


@DepthwiseConv2dNative.kernel(**_ON_A_GPU)
@DepthwiseConv2dNative.kernel(**_LAST_RESORT)
@widened
def depthwise_conv2d(input: Array, filter: Array, *, xp: Namespace, **attrs: Any) -> Array:
    images, slides = _channels_last(xp, input, filter, attrs)
    height, width, channels, copies = filter.shape
    positions = (images.shape[0], slides[1].steps, slides[2].steps)
    total = xp.zeros((*positions, channels, copies), dtype=filter.dtype)
    if not is_empty(total):
        places = itertools.product(range(height), range(width))
        for (i, j), tap in zip(places, _taps(xp, images, slides, 0), strict=True):
            total = total + tap[..., None] * filter[i, j, ...]
    return _restored(xp, xp.reshape(total, (*positions, channels * copies)), attrs)


@MaxPool.kernel(**_ON_A_GPU, T=FLOATS)
@MaxPool.kernel(**_LAST_RESORT, T=FLOATS)
@MaxPool3D.kernel(**_ON_A_GPU)
@MaxPool3D.kernel(**_LAST_RESORT)
def max_pool(input: Array, *, xp: Namespace, **attrs: Any) -> Array:
    slides, lowest = pooling_slides(_image_shape(input), attrs), -greatest_float(xp, input.dtype)
    shape = tuple(slides[i].steps if i in slides else n for i, n in enumerate(input.shape))
    if 0 in filter(is_known, shape):
        return xp.zeros(shape, dtype=input.dtype)
    wide = widen(xp, input)
    result = xp.where(wide > lowest, wide, lowest)  # NaN never wins, as in TensorFlow
    for axis, slide in slides.items():
        result = functools.reduce(xp.maximum, _taps(xp, result, {axis: slide}, lowest))
    return xp.astype(result, input.dtype, copy=False)


def _image_shape(images: Array) -> tuple[Any, ...]:
    """Only the size of the batch may be open, since the others decide how windows are placed."""
    return images.shape[0], *map(int, images.shape[1:])


def _taps(xp: Namespace, x: Array, slides: Mapping[int, Slide], fill: float) -> Iterator[Array]:
    """For each place in a window, in row-major order, what it meets at every step."""
    widths, choices = [(0, 0)] * x.ndim, [[slice(None)]] * x.ndim
    for axis, slide in slides.items():
        widths[axis] = slide.before, slide.after
        length = (slide.steps - 1) * slide.stride + 1
        starts = range(0, slide.span, slide.dilation)
        choices[axis] = [slice(at, at + length, min(slide.stride, length)) for at in starts]
    canvas = padded(xp, x, widths, xp.full((), fill, dtype=x.dtype))
    return (canvas[key] for key in itertools.product(*choices))


def _channels_last(
    xp: Namespace, input: Array, filter: Array, attrs: dict[str, Any]
) -> tuple[Array, dict[int, Slide]]:
    window = Window.from_attrs(attrs)
    axes, shape, taps = window.channels_last, _image_shape(input), map(int, filter.shape[:-2])
    slides = {i: window.slide(axes[i], shape[axes[i]], count) for i, count in enumerate(taps, 1)}
    return xp.permute_dims(input, tuple(axes)), slides


def _restored(xp: Namespace, images: Array, attrs: dict[str, Any]) -> Array:
    if attrs["data_format"].endswith("C"):
        return images
    return xp.permute_dims(images, (0, images.ndim - 1, *range(1, images.ndim - 1)))
