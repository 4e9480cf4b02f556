"""Dense convolutions: a product that reads its patches in place, unless Winograd suits."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import opforge as of
from opforge_kernels.fast import arrays, jobs, linalg, output, winograd
from opforge_kernels.fast.base import TUNED, FusedKernel, Prepared, once
from opforge_kernels.fast.native.launch import Launch
from opforge_kernels.numpy import convolution, fused
from opforge_kernels.numpy.pointwise import Array
from opforge_ops.convolution import Conv2D
from opforge_ops.fused import FusedConv2D
from opforge_ops.windows import Slide, Window


class _Filter:
    """A filter, and the forms of it that have been needed so far."""

    def __init__(self, taps: Array, is_constant: bool) -> None:
        self.taps, self.is_constant = taps, is_constant
        self.panels = functools.cache(lambda: linalg.pack(taps.reshape(-1, taps.shape[3])))
        self.winograd_panels = functools.cache(lambda: winograd.transform(taps))


@Conv2D.kernel(**TUNED)
def tuned_conv2d(input: Array, filter: Array, **attrs: Any) -> Any:
    is_nhwc = attrs["data_format"] == "NHWC"
    x = input if is_nhwc else input.transpose(0, 2, 3, 1)
    y = once(lambda x: _prepare(x, (), _Filter(filter, is_constant=False), attrs), x)
    if y is None:
        return convolution.convolve(input, filter, **attrs)
    return y if is_nhwc else y.transpose(0, 3, 1, 2)


@FusedConv2D.kernel(**TUNED)
class TunedConv2D(FusedKernel):
    op, baseline = FusedConv2D, fused.conv2d

    def __init__(self, ctx: of.KernelContext) -> None:
        super().__init__(ctx)
        self._filter = _Filter(self.attrs["filter"], is_constant=True)

    def prepare(self, x: Array, *addends: Array) -> Prepared | None:
        return _prepare(x, addends, self._filter, self.attrs)


def _prepare(
    x: Array, addends: Sequence[Array], filter: _Filter, attrs: dict[str, Any]
) -> Prepared | None:
    _, _, inputs, outputs = filter.taps.shape
    down, across = arrays.slides(Window.from_attrs(attrs), x.shape, filter.taps.shape)
    shape = (len(x), down.steps, across.steps, outputs)
    if not (
        x.shape[3] == inputs
        and linalg.is_worthwhile(math.prod(shape[:3]), filter.taps)
        and output.fit(addends, shape)
        and not arrays.is_mostly_padding(down, across)
    ):
        return None
    end = output.describe(outputs, addends, attrs)
    may_transform = filter.is_constant and winograd.suits(x, down, across, outputs)
    if not (may_transform and winograd.tolerates_noise(filter.taps)):
        return output.filled_by(_direct(x, down, across, filter.panels(), end), shape, dense=False)
    launch = winograd.convolve(x, down, across, filter.winograd_panels(), filter.panels, end)
    return output.filled_by(launch, shape, dense=True)


def _direct(
    x: Array, down: Slide, across: Slide, panels: Array, end: jobs.Output
) -> Callable[..., None]:
    count, *size, channels = x.shape
    height, width = (slide.before + slide.size + slide.after for slide in (down, across))
    line = width * channels
    grid = jobs.Strided("x", height * line, down.stride * line, across.stride * channels, 1)
    side_by_side = across.taps if across.dilation == 1 else 1
    offsets = [
        i * down.dilation * line + j * across.dilation * channels
        for i in range(down.taps)
        for j in range(0, across.taps, side_by_side)
    ]
    runs = np.array(offsets, np.int64), len(offsets), side_by_side * channels
    patches = jobs.Patches(grid, down.steps, across.steps, *runs)
    multiply = linalg.product(x, patches, count * down.steps * across.steps, panels, end)
    if size == [height, width] and x.flags.c_contiguous:
        return multiply
    job = jobs.Pad(arrays.strided("x", x), channels, down, across, "padded", height, width)
    pad = Launch("products.pad", job, count * height)

    def launch(x: Array, **rest: Any) -> None:
        padded = arrays.scratch(count * height * line)
        pad(x=x, padded=padded)
        multiply(x=padded, **rest)

    return launch
