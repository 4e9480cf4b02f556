"""Convolutions. Dense ones copy their windows into rows of a matrix, to multiply with BLAS."""

import itertools
import math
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
    Conv3D,
    Conv3DBackpropFilterV2,
    Conv3DBackpropInputV2,
    DepthwiseConv2dNative,
    DepthwiseConv2dNativeBackpropFilter,
    DepthwiseConv2dNativeBackpropInput,
)
from opforge_ops.windows import Slide, Window

_BLOCK_BYTES = 8 << 20
"""Windows overlap, so a copy of them all can be many times the input. Copy this much at once."""


@Conv2D.kernel(priority=BASELINE)
@Conv3D.kernel(priority=BASELINE)
@widened
def convolve(input: Array, filter: Array, **attrs: Any) -> Array:
    layout = _Layout(attrs)
    patches = layout.patches(input, filter.shape)
    groups = patches.shape[-1] // filter.shape[-2]
    output = np.empty((*_positions(patches), filter.shape[-1]), filter.dtype)
    if output.size:
        weights = _by_group(filter, groups)
        for block in _blocks(patches):
            rows = _rows_by_group(patches[block], groups)
            np.matmul(rows, weights, out=_by_group(output[block], groups))
    return layout.restored(output)


@Conv2DBackpropInput.kernel(priority=BASELINE)
@Conv3DBackpropInputV2.kernel(priority=BASELINE)
@widened
def backprop_input(input_sizes: Array, filter: Array, dy: Array, **attrs: Any) -> Array:
    layout = _Layout(attrs)
    dx, patches = layout.zeroed_patches(input_sizes, filter.shape, dy)
    groups = dx.shape[-1] // filter.shape[-2]
    if dy.size:
        dy = _by_group(layout.channels_last(dy), groups)
        for place in np.ndindex(filter.shape[:-2]):  # within one tap, no windows overlap
            tap = patches[..., *place, :]
            tap += (dy @ _by_group(filter[place], groups).mT).swapaxes(0, 1).reshape(tap.shape)
    return layout.restored(dx)


@Conv2DBackpropFilter.kernel(priority=BASELINE)
@Conv3DBackpropFilterV2.kernel(priority=BASELINE)
@widened
def backprop_filter(input: Array, filter_sizes: Array, dy: Array, **attrs: Any) -> Array:
    layout = _Layout(attrs)
    dfilter: Array = np.zeros(filter_sizes.tolist(), dy.dtype)
    patches, dy = layout.patches(input, dfilter.shape), layout.channels_last(dy)
    groups = patches.shape[-1] // dfilter.shape[-2]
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
    return layout.restored(output)


@DepthwiseConv2dNativeBackpropInput.kernel(priority=BASELINE)
@widened
def depthwise_backprop_input(input_sizes: Array, filter: Array, dy: Array, **attrs: Any) -> Array:
    layout = _Layout(attrs)
    dx, patches = layout.zeroed_patches(input_sizes, filter.shape, dy)
    dy = layout.channels_last(dy).reshape(*patches.shape[:3], *filter.shape[2:])
    for i, j in np.ndindex(filter.shape[:2]):
        patches[:, :, :, i, j] += np.einsum("nhwcm,cm->nhwc", dy, filter[i, j])
    return layout.restored(dx)


@DepthwiseConv2dNativeBackpropFilter.kernel(priority=BASELINE)
@widened
def depthwise_backprop_filter(input: Array, filter_sizes: Array, dy: Array, **attrs: Any) -> Array:
    layout = _Layout(attrs)
    dfilter: Array = np.zeros(filter_sizes.tolist(), dy.dtype)
    patches = layout.patches(input, dfilter.shape, copies=dfilter.shape[3])
    dy = layout.channels_last(dy)
    for block in _blocks(patches):
        rows = dy[block].reshape(*dy[block].shape[:2], -1)
        by_column = np.einsum("nhijx,nhx->ijx", _rows_by_tap(patches[block]), rows)
        dfilter += by_column.reshape(*dfilter.shape[:2], -1, *dfilter.shape[2:]).sum(axis=2)
    return dfilter


class _Layout:
    """Presents a batch in any `data_format` with its channels last, and cuts it into patches.

    Patches are indexed by item, by a step along each axis, by a tap along each axis and by channel.
    """

    def __init__(self, attrs: dict[str, Any]) -> None:
        self._window = Window.from_attrs(attrs)
        self._axes = self._window.channels_last

    def channels_last(self, batch: Array) -> Array:
        return batch.transpose(self._axes)

    def restored(self, batch: Array) -> Array:
        return batch.transpose(0, -1, *range(1, batch.ndim - 1)) if self._axes[-1] == 1 else batch

    def patches(self, batch: Array, filter: Sequence[int], copies: int = 1) -> Array:
        """The patches of a batch in which each channel comes `copies` times."""
        batch = self.channels_last(batch)
        if copies != 1:
            batch = batch.repeat(copies, axis=-1)
        return _as_patches(windows(batch, self._slides(batch.shape, filter)))

    def zeroed_patches(self, sizes: Array, filter: Sequence[int], dy: Array) -> tuple[Array, Array]:
        """An input's gradient, as yet zero, and its patches."""
        if len(sizes) < dy.ndim:  # only the axes of space
            shape = (len(dy), *sizes.tolist(), filter[-2])
        else:
            shape = tuple(sizes[self._axes].tolist())
        dx, view = zeroed_windows(shape, dy.dtype, self._slides(shape, filter))
        return dx, _as_patches(view)

    def _slides(self, shape: Sequence[int], filter: Sequence[int]) -> dict[int, Slide]:
        slide, axes = self._window.slide, self._axes
        return {i: slide(axes[i], shape[i], taps) for i, taps in enumerate(filter[:-2], 1)}


def _as_patches(view: Array) -> Array:
    """With the channels moved from before the taps to the end."""
    axis = view.ndim // 2
    return view.transpose(*range(axis), *range(axis + 1, view.ndim), axis)


def _positions(patches: Array) -> tuple[int, ...]:
    """The size of the batch, and the number of steps along each axis."""
    return patches.shape[: patches.ndim // 2]


def _blocks(patches: Array) -> Iterator[tuple[slice, ...]]:
    """Runs along the first axis whose slices are small enough to copy, or else along the last."""
    if not patches.size:
        return
    counts, axis = _positions(patches), 0
    size = patches.nbytes // counts[0]
    while size > _BLOCK_BYTES and axis + 1 < len(counts):
        axis += 1
        size //= counts[axis]
    step = max(_BLOCK_BYTES // size, 1)
    for outer in itertools.product(*map(range, counts[:axis])):
        for start in range(0, counts[axis], step):
            yield *(slice(i, i + 1) for i in outer), slice(start, start + step)


def _by_group(x: Array, groups: int) -> Array:
    """A matrix for each group, whose columns are that group's share of the last axis."""
    return x.reshape(-1, groups, x.shape[-1] // groups).swapaxes(0, 1)


def _rows_by_group(patches: Array, groups: int) -> Array:
    """A matrix for each group, with a row for each patch."""
    grouped = patches.reshape(*patches.shape[:-1], groups, patches.shape[-1] // groups)
    rows = grouped.transpose(-2, *range(patches.ndim - 1), -1)
    return np.ascontiguousarray(rows).reshape(groups, math.prod(_positions(patches)), -1)


def _rows_by_tap(patches: Array) -> Array:
    """With columns and channels as one axis, so that einsum's inner loop covers a whole row."""
    by_tap = patches.transpose(0, 1, 3, 4, 2, 5)
    return by_tap.reshape(*by_tap.shape[:4], -1)
