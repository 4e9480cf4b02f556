"""Convolution and pooling, with channels first, between two Transposes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops.library import ops
from opforge_ops.onnx.exporters.operands import (
    transposed,
    vector,
)
from opforge_ops.windows import Window


def _spatial(window: Window, values: Sequence[int]) -> list[int]:
    return [values[axis] for axis in window.spatial_axes]


def _channels_first(onnx: Writer, x: of.Value, window: Window) -> Any:
    return transposed(onnx, x, [*window.axes("NC"), *window.spatial_axes])


def _restored(onnx: Writer, y: Any, window: Window) -> Any:
    return transposed(onnx, y, np.argsort([*window.axes("NC"), *window.spatial_axes]).tolist())


def _weights(onnx: Writer, filter: of.Value) -> Any:
    """With the output's channels first, then the input's, and then the taps."""
    *taps, inputs, outputs = range(len(filter.shape))
    return transposed(onnx, filter, [outputs, inputs, *taps])


def _pads(window: Window, x: of.Value, taps: Sequence[int]) -> list[int] | None:
    """As ONNX lists them, or None if they depend on a size that is not known."""
    pairs = []
    for axis, count in zip(window.spatial_axes, taps, strict=True):
        length = 1 if window.strides[axis] == 1 else x.shape[axis]
        if window.padding != "SAME":
            pairs.append(window.explicit_padding(axis))
        elif length is None:
            return None
        else:
            slide = window.slide(axis, length, count)
            pairs.append((slide.before, slide.after))
    return [pair[side] for side in (0, 1) for pair in pairs]


def _same_pads(onnx: Writer, window: Window, x: of.Value, taps: Sequence[int]) -> Any:
    """The amounts of SAME padding, computed at run time."""
    lengths = onnx.Gather(onnx.Shape(x), window.spatial_axes)
    spans = (np.array(taps) - 1) * _spatial(window, window.dilations) + 1
    last = onnx.Mod(onnx.Sub(lengths, 1), _spatial(window, window.strides))
    total = onnx.Max(onnx.Sub(spans - 1, last), 0)
    before = onnx.Div(total, 2)
    return onnx.Concat(before, onnx.Sub(total, before), axis=0)


def _filter_sizes(filter: of.Value) -> list[Any]:
    if not filter.shape.is_known:
        raise NotImplementedError(f"a filter whose shape, {filter.shape}, is not fully known,")
    return list(filter.shape)


def _convolve(
    onnx: Writer, x: of.Value, w: Any, taps: Sequence[int], group: int, window: Window
) -> Any:
    images, pads = _channels_first(onnx, x, window), _pads(window, x, taps)
    if pads is None:  # ONNX Runtime has no auto_pad for a dilated filter
        images = onnx.Pad(images, _same_pads(onnx, window, x, taps), None, range(2, len(taps) + 2))
    y = onnx.Conv(
        images,
        w,
        group=group,
        kernel_shape=taps,
        pads=pads,
        strides=_spatial(window, window.strides),
        dilations=_spatial(window, window.dilations),
    )
    return _restored(onnx, y, window)


@exporter(ops.conv2d)
@exporter(ops.conv3d)
def convolve(onnx: Writer, x: of.Value, filter: of.Value, **attrs: Any) -> Any:
    """Where the number of channels is unknown, the run refuses more than one group."""
    window, (*taps, per_group, _) = Window.from_attrs(attrs), _filter_sizes(filter)
    channels = x.shape[window.axes("C")[0]] or per_group
    return _convolve(onnx, x, _weights(onnx, filter), taps, channels // per_group, window)


@exporter(ops.depthwise_conv2d_native)
def depthwise_conv2d(onnx: Writer, x: of.Value, filter: of.Value, **attrs: Any) -> Any:
    *taps, channels, multiplier = _filter_sizes(filter)
    w, shape = transposed(onnx, filter, [2, 3, 0, 1]), [channels * multiplier, 1, *taps]
    w = w.reshape(shape) if isinstance(w, np.ndarray) else onnx.Reshape(w, shape)
    return _convolve(onnx, x, w, taps, channels, Window.from_attrs(attrs))


@exporter(ops.conv2d_backprop_input)
@exporter(ops.conv3d_backprop_input_v2)
def backprop_input(
    onnx: Writer,
    input_sizes: of.Value,
    filter: of.Value,
    dy: of.Value,
    *,
    outputs: tuple[of.Value],
    **attrs: Any,
) -> Any:
    """Compute every position that `dy` reaches, and then crop that or add zeros."""
    window, (*taps, per_group, _) = Window.from_attrs(attrs), _filter_sizes(filter)
    (channel_axis,), listed = window.axes("C"), vector(onnx, input_sizes)
    channels = outputs[0].shape[channel_axis] or _listed_size(input_sizes, channel_axis)
    reached = onnx.ConvTranspose(
        _channels_first(onnx, dy, window),
        _weights(onnx, filter),
        group=(channels or per_group) // per_group,
        kernel_shape=taps,
        strides=_spatial(window, window.strides),
        dilations=_spatial(window, window.dilations),
    )
    if input_sizes.shape.size is None:
        raise NotImplementedError("input_sizes of unknown length")
    has_all = input_sizes.shape.size == len(taps) + 2
    wanted = onnx.Gather(listed, window.spatial_axes) if has_all else listed
    excess = onnx.Sub(onnx.Shape(reached, start=2), wanted)
    before: Any = [window.explicit_padding(axis)[0] for axis in window.spatial_axes]
    if window.padding == "SAME":
        before = onnx.Div(onnx.Max(excess, 0), 2)
    after = onnx.Max(onnx.Sub(before, excess), 0)
    space = range(2, len(taps) + 2)
    whole = onnx.Pad(reached, onnx.Concat([0] * len(taps), after, axis=0), None, space)
    y = onnx.Slice(whole, before, onnx.Add(before, wanted), space)
    y = _restored(onnx, y, window)
    # This states the shape, and has the run refuse groups that could not be seen here.
    return onnx.Reshape(y, listed, allowzero=1) if has_all else y


def _listed_size(sizes: of.Value, axis: int) -> int | None:
    """One size from a list that is made at run time, if that one is a constant."""
    if sizes.node.op is ops.cast:
        sizes = sizes.node.inputs[0]
    item = sizes.node.inputs[axis].constant if sizes.node.op is ops.pack else None
    return None if item is None else int(item)


def _pool(onnx: Writer, op_type: str, x: of.Value, ksize: Sequence[int], window: Window) -> Any:
    if ksize[window.axes("C")[0]] > 1:
        raise NotImplementedError("pooling over channels")
    taps = _spatial(window, ksize)
    pads = _pads(window, x, taps)
    y = getattr(onnx, op_type)(
        _channels_first(onnx, x, window),
        kernel_shape=taps,
        strides=_spatial(window, window.strides),
        pads=pads,
        auto_pad="SAME_UPPER" if pads is None else None,
    )
    return _restored(onnx, y, window)


@exporter(ops.max_pool)
@exporter(ops.max_pool3d)
def max_pool(onnx: Writer, x: of.Value, *, ksize: Sequence[int], **attrs: Any) -> Any:
    return _pool(onnx, "MaxPool", x, ksize, Window.from_attrs(attrs))


@exporter(ops.avg_pool)
@exporter(ops.avg_pool3d)
def avg_pool(onnx: Writer, x: of.Value, *, ksize: Sequence[int], **attrs: Any) -> Any:
    return _pool(onnx, "AveragePool", x, ksize, Window.from_attrs(attrs))
