"""Convolutions. Dense ones copy their windows into rows of a matrix, to multiply with BLAS."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opforge_kernels.numpy.pointwise import BASELINE, Array
from opforge_kernels.numpy.widening import widened
from opforge_kernels.numpy.windows import windows, zeroed_windows
from opforge_ops.convolution import (
    Conv2D,
    Conv2DBackpropFilter,
    Conv2DBackpropInput,
    DepthwiseConv2dNative,
    DepthwiseConv2dNativeBackpropFilter,
    DepthwiseConv2dNativeBackpropInput,
)
from opforge_ops.windows import Slide, Window

_BLOCK_BYTES = 8 << 20
"""Windows overlap, so a copy of them all can be many times the input. Copy this much at once."""


@Conv2D.kernel(priority=BASELINE)
@widened
def conv2d(input: Array, filter: Array, **attrs: Any) -> Array:
    layout = _Layout(attrs)
    patches = layout.patches(input, filter.shape)
    groups = patches.shape[-1] // filter.shape[2]
    output = np.empty((*patches.shape[:3], filter.shape[3]), filter.dtype)
    if output.size:
        weights = _by_group(filter, groups)
        for block in _blocks(patches):
            rows = _rows_by_group(patches[block], groups)
            np.matmul(rows, weights, out=_by_group(output[block], groups))
    return layout.from_nhwc(output)


@Conv2DBackpropInput.kernel(priority=BASELINE)
@widened
def conv2d_backprop_input(input_sizes: Array, filter: Array, dy: Array, **attrs: Any) -> Array:
    layout = _Layout(attrs)
    dx, patches = layout.zeroed_patches(input_sizes, filter.shape, dy)
    groups = dx.shape[-1] // filter.shape[2]
    if dy.size:
        dy = _by_group(layout.to_nhwc(dy), groups)
        for i, j in np.ndindex(filter.shape[:2]):  # within one tap, no windows overlap
            tap = patches[:, :, :, i, j]
            tap += (dy @ _by_group(filter[i, j], groups).mT).swapaxes(0, 1).reshape(tap.shape)
    return layout.from_nhwc(dx)


@Conv2DBackpropFilter.kernel(priority=BASELINE)
@widened
def conv2d_backprop_filter(input: Array, filter_sizes: Array, dy: Array, **attrs: Any) -> Array:
    layout = _Layout(attrs)
    dfilter: Array = np.zeros(filter_sizes.tolist(), dy.dtype)
    patches, dy = layout.patches(input, dfilter.shape), layout.to_nhwc(dy)
    groups = patches.shape[-1] // dfilter.shape[2]
    if dy.size:
        total = _by_group(dfilter, groups)
        for block in _blocks(patches):
            total += _rows_by_group(patches[block], groups).mT @ _by_group(dy[block], groups)
    return dfilter


@DepthwiseConv2dNative.kernel(priority=BASELINE)
@widened
def depthwise_conv2d(input: Array, filter: Array, **attrs: Any) -> Array:
    layout = _Layout(attrs)
    patches = layout.patches(input, filter.shape, copies=filter.shape[3])
    output = np.empty((*patches.shape[:3], patches.shape[-1]), filter.dtype)
    for block in _blocks(patches):
        part = output[block]
        weights = np.tile(filter.reshape(*filter.shape[:2], -1), part.shape[2])
        rows = part.reshape(*part.shape[:2], -1)
        np.einsum("nhijx,ijx->nhx", _rows_by_tap(patches[block]), weights, out=rows)
    return layout.from_nhwc(output)


@DepthwiseConv2dNativeBackpropInput.kernel(priority=BASELINE)
@widened
def depthwise_backprop_input(input_sizes: Array, filter: Array, dy: Array, **attrs: Any) -> Array:
    layout = _Layout(attrs)
    dx, patches = layout.zeroed_patches(input_sizes, filter.shape, dy)
    dy = layout.to_nhwc(dy).reshape(*patches.shape[:3], *filter.shape[2:])
    for i, j in np.ndindex(filter.shape[:2]):
        patches[:, :, :, i, j] += np.einsum("nhwcm,cm->nhwc", dy, filter[i, j])
    return layout.from_nhwc(dx)


@DepthwiseConv2dNativeBackpropFilter.kernel(priority=BASELINE)
@widened
def depthwise_backprop_filter(input: Array, filter_sizes: Array, dy: Array, **attrs: Any) -> Array:
    layout = _Layout(attrs)
    dfilter: Array = np.zeros(filter_sizes.tolist(), dy.dtype)
    patches, dy = layout.patches(input, dfilter.shape, copies=dfilter.shape[3]), layout.to_nhwc(dy)
    for block in _blocks(patches):
        rows = dy[block].reshape(*dy[block].shape[:2], -1)
        by_column = np.einsum("nhijx,nhx->ijx", _rows_by_tap(patches[block]), rows)
        dfilter += by_column.reshape(*dfilter.shape[:2], -1, *dfilter.shape[2:]).sum(axis=2)
    return dfilter


class _Layout:
    """Presents the images of any `data_format` as NHWC, and cuts them into patches.

    Patches are indexed by image, output row, output column, filter row, filter column and channel.
    """

    def __init__(self, attrs: dict[str, Any]) -> None:
        self._window = Window.from_attrs(attrs)
        self._axes = self._window.axes("NHWC")

    def to_nhwc(self, images: Array) -> Array:
        return images.transpose(self._axes)

    def from_nhwc(self, images: Array) -> Array:
        return images if self._window.data_format == "NHWC" else images.transpose(0, 3, 1, 2)

    def patches(self, images: Array, filter: Sequence[int], copies: int = 1) -> Array:
        """The patches of images in which each channel comes `copies` times."""
        images = self.to_nhwc(images)
        if copies != 1:
            images = images.repeat(copies, axis=3)
        return _channels_last(windows(images, self._slides(images.shape, filter)))

    def zeroed_patches(self, sizes: Array, filter: Sequence[int], dy: Array) -> tuple[Array, Array]:
        """An input's gradient, as yet zero, and its patches."""
        if len(sizes) == 2:
            shape = (len(dy), *sizes.tolist(), filter[2])
        else:
            shape = tuple(sizes[self._axes].tolist())
        dx, view = zeroed_windows(shape, dy.dtype, self._slides(shape, filter))
        return dx, _channels_last(view)

    def _slides(self, shape: Sequence[int], filter: Sequence[int]) -> dict[int, Slide]:
        return {i: self._window.slide(self._axes[i], shape[i], filter[i - 1]) for i in (1, 2)}


def _channels_last(view: Array) -> Array:
    return view.transpose(0, 1, 2, 4, 5, 3)


def _blocks(patches: Array) -> Iterator[tuple[slice, ...]]:
    """Runs of whole images, or of rows, or of one row's columns, that are small enough to copy."""
    if not patches.size:
        return
    counts = patches.shape[:3]
    axis = next((a for a in (0, 1) if patches[(0,) * (a + 1)].nbytes <= _BLOCK_BYTES), 2)
    step = max(_BLOCK_BYTES // patches[(0,) * (axis + 1)].nbytes, 1)
    for outer in itertools.product(*map(range, counts[:axis])):
        for start in range(0, counts[axis], step):
            yield *(slice(i, i + 1) for i in outer), slice(start, start + step)


def _by_group(x: Array, groups: int) -> Array:
    """A matrix for each group, whose columns are that group's share of the last axis."""
    return x.reshape(-1, groups, x.shape[-1] // groups).swapaxes(0, 1)


def _rows_by_group(patches: Array, groups: int) -> Array:
    """A matrix for each group, with a row for each patch."""
    *_, height, width, channels = patches.shape
    grouped = patches.reshape(*patches.shape[:-1], groups, channels // groups)
    rows = grouped.transpose(5, 0, 1, 2, 3, 4, 6)
    return np.ascontiguousarray(rows).reshape(groups, -1, height * width * channels // groups)


def _rows_by_tap(patches: Array) -> Array:
    """With columns and channels as one axis, so that einsum's inner loop covers a whole row."""
    by_tap = patches.transpose(0, 1, 3, 4, 2, 5)
    return by_tap.reshape(*by_tap.shape[:4], -1)
