"""Resizing. Positions are computed in float32, since TensorFlow's rounding decides some pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opforge_kernels.numpy.pointwise import BASELINE, Array, quiet
from opforge_kernels.numpy.widening import widen
from opforge_ops.resizing import (
    ResizeBilinear,
    ResizeBilinearGrad,
    ResizeNearestNeighbor,
    ResizeNearestNeighborGrad,
)

_HEIGHT, _WIDTH = 1, 2


@ResizeNearestNeighbor.kernel(priority=BASELINE)
def resize_nearest(images: Array, size: Array, **attrs: Any) -> Array:
    for axis in _in_leaner_order(images, size.tolist()):
        images = images.take(_nearest(images.shape[axis], size[axis - 1], attrs), axis)
    return images


@ResizeNearestNeighborGrad.kernel(priority=BASELINE)
@quiet
def resize_nearest_grad(grads: Array, size: Array, **attrs: Any) -> Array:
    dx = widen(grads)
    for axis in _in_leaner_order(grads, size.tolist()):
        old = int(size[axis - 1])
        dx = _untake(dx, _nearest(old, dx.shape[axis], attrs), axis, old)
    return dx.astype(grads.dtype, copy=False)


@ResizeBilinear.kernel(priority=BASELINE)
@quiet
def resize_bilinear(images: Array, size: Array, **attrs: Any) -> Array:
    if list(images.shape[1:3]) == size.tolist():  # interpolating would turn inf into NaN
        return images.astype(np.float32, copy=False)
    above, below, down = _neighbours(images.shape[_HEIGHT], size[0], attrs)
    left, right, across = _neighbours(images.shape[_WIDTH], size[1], attrs)
    # Interpolate within only the rows that are needed, and within each of them once.
    rows, (above, below) = np.unique(np.stack([above, below]), return_inverse=True)
    images = _interpolate(images.take(rows, _HEIGHT), left, right, across[:, None], _WIDTH)
    return _interpolate(images, above, below, down[:, None, None], _HEIGHT)


@ResizeBilinearGrad.kernel(priority=BASELINE)
@quiet
def resize_bilinear_grad(grads: Array, original_image: Array, **attrs: Any) -> Array:
    for axis in _in_leaner_order(grads, original_image.shape[1:3]):
        old = original_image.shape[axis]
        lower, upper, fraction = _neighbours(old, grads.shape[axis], attrs)
        fraction = fraction.reshape(-1, *[1] * (3 - axis))
        to_lower = _untake(grads * (1 - fraction), lower, axis, old)
        grads = to_lower + _untake(grads * fraction, upper, axis, old)
    return grads.astype(original_image.dtype, copy=False)


def _in_leaner_order(images: Array, size: Sequence[int]) -> tuple[int, int]:
    """To grow one axis before shrinking the other would take the product of their long sides."""
    is_width_first = images.shape[_HEIGHT] * size[1] <= size[0] * images.shape[_WIDTH]
    return (_WIDTH, _HEIGHT) if is_width_first else (_HEIGHT, _WIDTH)


def _positions(old: int, new: int, attrs: dict[str, Any]) -> Array:
    """Where on an axis of `old` pixels each of `new` pixels lies."""
    steps = np.arange(new, dtype=np.float32)
    if attrs["align_corners"] and new > 1:
        old, new = old - 1, new - 1
    if attrs["half_pixel_centers"]:
        steps += 0.5
    return steps * (np.float32(old) / np.float32(new))


def _nearest(old: int, new: int, attrs: dict[str, Any]) -> Array:
    positions = _positions(old, new, attrs).astype(np.float64)
    if attrs["align_corners"]:
        positions += 0.5
    return np.minimum(positions.astype(np.intp), old - 1)


def _neighbours(old: int, new: int, attrs: dict[str, Any]) -> tuple[Array, Array, Array]:
    """The old pixels on either side of each new one, and how far it is past the first."""
    positions = _positions(old, new, attrs)
    if attrs["half_pixel_centers"]:
        positions -= 0.5
    floor = np.floor(positions)
    lower, upper = np.array([floor, np.ceil(positions)], np.intp).clip(0, old - 1)
    return lower, upper, positions - floor


def _interpolate(x: Array, lower: Array, upper: Array, fraction: Array, axis: int) -> Array:
    start, result = (x.take(side, axis).astype(np.float32, copy=False) for side in (lower, upper))
    result -= start
    result *= fraction
    result += start
    return result


def _untake(dy: Array, indices: Array, axis: int, size: int) -> Array:
    """The gradient of `take`, for indices that never decrease."""
    dx = np.zeros((*dy.shape[:axis], size, *dy.shape[axis + 1 :]), dy.dtype)
    taken, starts = np.unique(indices, return_index=True)
    dx.swapaxes(0, axis)[taken] = np.add.reduceat(dy, starts, axis).swapaxes(0, axis)
    return dx
