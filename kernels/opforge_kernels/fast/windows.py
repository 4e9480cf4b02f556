"""Depthwise convolution and pooling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import opforge as of
from opforge_kernels.fast import arrays, jobs, output
from opforge_kernels.fast.base import MANY_ELEMENTS, TUNED, FusedKernel, Prepared, once
from opforge_kernels.fast.native.launch import Launch
from opforge_kernels.numpy import convolution, fused, pooling
from opforge_kernels.numpy.pointwise import Array
from opforge_ops.convolution import DepthwiseConv2dNative
from opforge_ops.fused import FusedDepthwiseConv2D
from opforge_ops.pooling import AvgPool, MaxPool
from opforge_ops.windows import Window


@FusedDepthwiseConv2D.kernel(**TUNED)
class TunedDepthwiseConv2D(FusedKernel):
    op, baseline = FusedDepthwiseConv2D, fused.depthwise_conv2d

    def prepare(self, x: Array, *addends: Array) -> Prepared | None:
        return _prepare("weigh", x, addends, self.attrs)


@DepthwiseConv2dNative.kernel(**TUNED)
def tuned_depthwise_conv2d(input: Array, filter: Array, **attrs: Any) -> Array:
    y = _combine("weigh", input, {**attrs, "filter": filter})
    return convolution.depthwise_conv2d(input, filter, **attrs) if y is None else y


@MaxPool.kernel(**TUNED)
def tuned_max_pool(input: Array, *, T: of.DType, **attrs: Any) -> Array:
    y = _combine("max", input, attrs)
    return pooling.max_pool(input, T=T, **attrs) if y is None else y


@AvgPool.kernel(**TUNED)
def tuned_avg_pool(value: Array, **attrs: Any) -> Array:
    y = _combine("mean", value, attrs)
    return pooling.avg_pool(value, **attrs) if y is None else y


def _combine(how: str, x: Array, attrs: dict[str, Any]) -> Array | None:
    is_nhwc = attrs["data_format"] == "NHWC"
    y = once(lambda x: _prepare(how, x, (), attrs), x if is_nhwc else x.transpose(0, 2, 3, 1))
    return y if is_nhwc or y is None else y.transpose(0, 3, 1, 2)


def _prepare(
    how: str, x: Array, addends: Sequence[Array], attrs: dict[str, Any]
) -> Prepared | None:
    """None if NumPy would do as well: for a small input, few channels or a vast window."""
    window, filter = Window.from_attrs(attrs), attrs.get("filter")
    if filter is None:
        height, width, depth = (attrs["ksize"][axis] for axis in window.axes("HWC"))
        copies = 1
    else:
        (height, width, _, copies), depth = filter.shape, 1
    down, across = arrays.slides(window, x.shape, (height, width))
    channels = x.shape[3] * copies
    shape = (len(x), down.steps, across.steps, channels)
    if (
        math.prod(shape) * height * width < 4 * MANY_ELEMENTS
        or height * width > jobs.MAX_TAPS
        or channels < jobs.LANES // 2
        or depth > 1
        or arrays.is_mostly_padding(down, across)
        or not output.fit(addends, shape)
    ):
        return None
    padding = np.full(channels, np.finfo(np.float32).min if how == "max" else 0, np.float32)
    filter = None if filter is None else arrays.dense(filter)
    job = jobs.Windows(
        "x", down, across, padding, filter, output.describe(channels, addends, attrs)
    )
    launch = Launch("windows.combine", job, len(x) * down.steps, how)

    def launch_on_copies(x: Array, **rest: Any) -> None:
        launch(x=x.repeat(copies, axis=3), **rest)

    return output.filled_by(launch if copies == 1 else launch_on_copies, shape, dense=True)
