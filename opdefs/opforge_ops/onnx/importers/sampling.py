"""Ops that read an image between its pixels, as weighted sums of gathered neighbours."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import opforge as of
from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.convolution import weight_sizes
from opforge_ops.onnx.importers.curves import choose, cubic, linear
from opforge_ops.onnx.importers.mapping import stacked
from opforge_ops.onnx.importers.sizes import (
    clamped,
    count_to,
    integers,
    product,
    rank,
    reshaped,
    shaped,
    size,
    sizes,
    trailing,
)
from opforge_ops.onnx.importers.windows import Numbers, explicit_slides, is_inside, tap_places
from opforge_ops.precision import cast, widened


class _Tap(NamedTuple):
    """One neighbour of each point, along one axis. A neighbour outside the axis counts as 0."""

    index: Any
    weight: Any = None


class _Pixels:
    """A batch with its channels last, so that a gather copies whole pixels."""

    def __init__(self, x: Any) -> None:
        self.batch, self.channels, *self.lengths = sizes(x)
        count = product([self.batch, *self.lengths])
        self._rows = reshaped(ops.transpose(x, [0, *range(2, rank(x)), 1]), [count, self.channels])
        self.dtype = x.dtype

    def terms(self, items: Any, axes: Sequence[Sequence[_Tap]]) -> Iterator[Any]:
        """For each choice of a tap along every axis, its weighted pixel in `items`."""
        for taps in itertools.product(*axes):
            offsets, counts = items, of.constant(True)
            for tap, length in zip(taps, self.lengths, strict=True):
                index = cast(tap.index, "int64")
                offsets = offsets * length + clamped(index, length)
                counts = is_inside(index, length) & counts
            pixels = ops.gather_v2(self._rows, offsets, 0)
            pixels = ops.select_v2(counts[..., None], pixels, np.zeros((), self.dtype.numpy))
            if weights := [tap.weight for tap in taps if tap.weight is not None]:
                pixels *= cast(functools.reduce(ops.mul, weights), self.dtype)[..., None]
            yield pixels

    def sums(self, items: Any, axes: Sequence[Sequence[_Tap]]) -> Any:
        return functools.reduce(ops.add_v2, self.terms(items, axes))


def _nearest(places: Any) -> list[_Tap]:
    return [_Tap(ops.round(places))]


def _around(places: Any, radius: int = 1, weight: Callable[[Any], Any] = linear) -> list[_Tap]:
    start = ops.floor(places)
    fraction = places - start
    return [_Tap(start + i, weight(abs(fraction - i))) for i in range(1 - radius, radius + 1)]


_CUBIC = functools.partial(_around, radius=2, weight=cubic(-0.75))
_MODES = {"nearest": _nearest, "linear": _around, "cubic": _CUBIC}
_MODES |= {"bilinear": _around, "bicubic": _CUBIC}  # as they were called before opset 20


def _reflected(index: Any, length: Any, align_corners: int) -> Any:
    """The mirrors stand on the outer pixels' centres if corners align, and else on their edges."""
    period = ops.maximum((length - 1 if align_corners else length) * 2, 1)
    folded = index % period
    return ops.minimum(folded, period - folded if align_corners else period - 1 - folded)


_PADDINGS: dict[str, Callable[[Any, Any, int], Any]] = {
    "zeros": lambda index, length, _: index,
    "border": lambda index, length, _: clamped(index, length),
    "reflection": _reflected,
}


@importer("GridSample")
def grid_sample(x: Any, grid: Any, *, mode: str, padding_mode: str, align_corners: int) -> Any:
    neighbours, inward = (
        choose("mode", mode, _MODES),
        choose("padding_mode", padding_mode, _PADDINGS),
    )
    if mode != "nearest" and x.dtype.kind != "float":
        raise NotImplementedError(f"mode={mode!r} for {x.dtype}")
    pixels, count = _Pixels(widened(x)), rank(x) - 2
    grid = widened(shaped(grid, [x.shape[0], *[None] * count, count]))
    axes = []
    for axis, stated in enumerate(pixels.lengths):
        length, shifted = cast(stated, grid.dtype), grid[..., count - 1 - axis] + 1
        places = shifted / 2 * (length - 1) if align_corners else (shifted * length - 1) / 2
        taps = neighbours(places)
        axes.append([tap._replace(index=inward(tap.index, length, align_corners)) for tap in taps])
    y = pixels.sums(trailing(count_to(pixels.batch), count), axes)
    return cast(ops.transpose(y, [0, count + 1, *range(1, count + 1)]), x.dtype)


@importer("RoiAlign")
def roi_align(
    x: Any,
    rois: Any,
    batch_indices: Any,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Any:
    pool = choose("mode", mode, {"avg": _mean_of_bins, "max": _max_of_bins})
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0}
    shift = choose("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    pixels, bins = _Pixels(widened(shaped(x, [None] * 4))), [output_height, output_width]
    if min(bins) < 1 or sampling_ratio < 0:
        raise ValueError("the output's sizes must be positive, and sampling_ratio not negative")
    corners = widened(shaped(rois, [None, 4])) * spatial_scale - shift
    starts, extents = corners[:, 1::-1], corners[:, :1:-1] - corners[:, 1::-1]  # now y comes first
    steps = (extents if shift else ops.maximum(extents, 1)) / bins
    items = ops.gather_v2(count_to(pixels.batch), batch_indices, 0)  # which checks them

    def pooled(chosen: slice, samples: Sequence[Any]) -> Any:
        """The points lie in the shape `[regions, rows, samples, columns, samples]`."""
        rows, columns = (
            _in_bins(starts[chosen, i], steps[chosen, i], bins[i], samples[i], pixels.lengths[i])
            for i in range(2)
        )
        down = [_Tap(*(trailing(part, 2) for part in tap)) for tap in rows]
        across = [_Tap(*(part[:, None, None] for part in tap)) for tap in columns]
        return pool(pixels.terms(trailing(items[chosen], 4), [down, across]))

    def adaptively(index: Any) -> Any:
        """With a sample for each pixel. A region with no area has none, and gives zeros."""
        samples = cast(ops.ceil(steps[index]), "int64")
        y = pooled(slice(index, index + 1), ops.unpack(ops.maximum(samples, 1), 2))[0]
        return ops.select_v2(ops.all(samples > 0, 0), y, 0)

    if sampling_ratio:
        y = pooled(slice(None), [integers(sampling_ratio)] * 2)
    else:
        y = stacked(adaptively, [size(rois, 0), *bins, pixels.channels], pixels.dtype)
    return cast(ops.transpose(y, [0, 3, 1, 2]), x.dtype)


def _in_bins(start: Any, step: Any, bins: int, samples: Any, length: Any) -> list[_Tap]:
    """A point within one pixel of the axis moves onto it, and one further out counts as 0."""
    start, step, length = trailing(start, 2), trailing(step, 2), cast(length, start.dtype)
    firsts = start + cast(count_to(integers(bins)), step.dtype)[:, None] * step
    places = firsts + (cast(count_to(samples), step.dtype) + 0.5) * step / cast(samples, step.dtype)
    is_near = (places >= -1) & (places <= length)
    return [
        _Tap(ops.select_v2(is_near, clamped(tap.index, length), -1), tap.weight)
        for tap in _around(clamped(places, length))
    ]


def _mean_of_bins(terms: Iterator[Any]) -> Any:
    return ops.mean(functools.reduce(ops.add_v2, terms), [2, 4])


def _max_of_bins(terms: Iterator[Any]) -> Any:
    """ONNX takes the greatest of the weighted neighbours, not of the values that they add up to."""
    return ops.max(functools.reduce(ops.maximum, terms), [2, 4])


@importer("DeformConv")
def deform_conv(
    x: Any,
    w: Any,
    offset: Any,
    bias: Any = None,
    mask: Any = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
    dilations: Numbers = None,
) -> Any:
    """Each group of channels that shares offsets is sampled as an image of its own."""
    outputs, per_group, *taps = weight_sizes(w, kernel_shape, group)
    x, count = shaped(x, [None, group * per_group, *[None] * len(taps)]), len(taps)
    if offset_group < 1 or x.shape[1] % offset_group:
        raise ValueError(f"{x.shape[1]} channels cannot be split into {offset_group} offset groups")
    slides = explicit_slides(taps, count, "NOTSET", pads, strides, dilations)
    regular = [tap_places(x, axis, slide) for axis, slide in enumerate(slides, 2)]
    (batch, _, *lengths), steps = sizes(x), [size(places, 1) for places in regular]
    images, window = batch * offset_group, math.prod(taps)
    pixels = _Pixels(reshaped(widened(x), [images, x.shape[1] // offset_group, *lengths]))
    offset = reshaped(widened(offset), [images, window, count, *steps])
    axes = []
    for axis, which in enumerate(np.indices(taps).reshape(count, window)):
        places = cast(ops.gather_v2(regular[axis], which, 0), offset.dtype)
        places = trailing(places[:, *[None] * axis], count - 1 - axis)
        axes.append(_around(places + offset[:, :, axis]))
    read = pixels.sums(trailing(count_to(images), count + 1), axes)
    if mask is not None:
        read *= reshaped(widened(mask), [images, window, *steps, 1])
    read = ops.transpose(read, [0, count + 2, *range(1, count + 2)])
    columns = reshaped(read, [batch, group, per_group * window, product(steps)])
    y = reshaped(widened(w), [group, outputs // group, per_group * window]) @ columns
    y = reshaped(y, [batch, outputs, *steps])
    return cast(y if bias is None else y + trailing(widened(bias), count), x.dtype)
