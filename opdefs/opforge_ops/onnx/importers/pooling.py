"""Pooling. What the standard ops cannot express is done one axis at a time, with gathers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.padding import padded
from opforge_ops.onnx.importers.sizes import (
    cast,
    clamped,
    count_to,
    integers,
    rank,
    size,
    trailing,
    widened,
)
from opforge_ops.onnx.importers.windows import (
    Slide,
    amounts,
    from_nhwc,
    nhwc_list,
    padding_attrs,
    slides_over,
    to_nhwc,
)

Numbers = Sequence[int] | None


@importer("GlobalAveragePool")
def global_average_pool(x: Any) -> Any:
    return ops.mean(x, integers(range(2, rank(x))), keep_dims=True)


@importer("GlobalMaxPool")
def global_max_pool(x: Any) -> Any:
    return ops.max(x, integers(range(2, rank(x))), keep_dims=True)


@importer("MaxPool")
def max_pool(
    x: Any,
    *,
    auto_pad: str,
    kernel_shape: Sequence[int],
    ceil_mode: int,
    pads: Numbers = None,
    strides: Numbers = None,
    dilations: Numbers = None,
    storage_order: int = 0,  # concerns only the indices, which are refused
) -> Any:
    slides = slides_over(x, kernel_shape, auto_pad, pads, strides, dilations)
    if ceil_mode and not auto_pad.startswith("SAME"):
        slides = [_rounded_up(x, axis, slide) for axis, slide in enumerate(slides, 2)]
    if _is_plain(slides) and auto_pad == "SAME_UPPER":
        return _standard(ops.max_pool, x, slides, padding="SAME")
    limits = [slide.taps for slide in slides for _ in range(2)]
    pairs = zip(amounts(slides), limits, strict=True)
    if _is_plain(slides) and all(n is not None and 0 <= n < taps for n, taps in pairs):
        return _standard(ops.max_pool, x, slides, **padding_attrs(slides))
    if x.dtype.kind != "float":
        return _gathered_max(x, slides, int(x.dtype.limits.min))
    # Like the standard op, pass over NaN.
    y = _gathered_max(ops.select_v2(ops.is_nan(x), -np.inf, x), slides, -np.inf)
    if all(slide.dilation == 1 for slide in slides):
        return y
    # ONNX Runtime and ONNX's reference both keep a NaN that a dilated window starts with.
    first = _first_of_each_window(x, slides)
    return ops.select_v2(ops.is_nan(first), first, y)


def _gathered_max(x: Any, slides: Sequence[Slide], lowest: float) -> Any:
    for axis, slide in enumerate(slides, 2):
        x = ops.max(_gathered(x, axis, _places(x, axis, slide), lowest), axis)
    return x


def _first_of_each_window(x: Any, slides: Sequence[Slide]) -> Any:
    """Padding does not count."""
    for axis, slide in enumerate(slides, 2):
        places = _places(x, axis, slide)
        x = _gathered(x, axis, ops.min(ops.select_v2(places < 0, size(x, axis), places), 0), 0)
    return x


@importer("AveragePool")
def average_pool(
    x: Any,
    *,
    auto_pad: str,
    kernel_shape: Sequence[int],
    ceil_mode: int,
    count_include_pad: int,
    pads: Numbers = None,
    strides: Numbers = None,
    dilations: Numbers = None,
) -> Any:
    stated = slides = slides_over(x, kernel_shape, auto_pad, pads, strides, dilations)
    if ceil_mode and not auto_pad.startswith("SAME"):
        slides = [_rounded_up(x, axis, slide) for axis, slide in enumerate(slides, 2)]
    is_as_stated = slides is stated or amounts(slides) == amounts(stated)
    if count_include_pad and not is_as_stated and any(s.dilation > 1 for s in slides):
        # ONNX's tests count what ceil_mode adds here, and ONNX Runtime does not.
        raise NotImplementedError("count_include_pad with both ceil_mode and dilations")
    if _is_plain(slides) and is_as_stated:
        if count_include_pad or set(amounts(slides)) == {0}:
            before, after = [s.before for s in slides], [s.after for s in slides]
            whole = padded(x, [0, 0, *before], [0, 0, *after])
            return _standard(ops.avg_pool, whole, slides, padding="VALID")
        same = slides_over(x, kernel_shape, "SAME_UPPER", None, strides, dilations)
        if auto_pad == "SAME_UPPER" or None not in amounts(same) == amounts(slides):
            return _standard(ops.avg_pool, x, slides, padding="SAME")
    y = widened(x)
    for axis, (slide, given) in enumerate(zip(slides, stated, strict=True), 2):
        places, length = _places(y, axis, slide), size(y, axis)
        # As in ONNX Runtime and PyTorch, what ceil_mode adds to the padding does not count.
        counts = places < length + given.after if count_include_pad else _inside(places, length)
        divisor = trailing(ops.sum(ops.cast(counts, y.dtype), 0), rank(x) - axis - 1)
        y = ops.sum(_gathered(y, axis, places, 0), axis) / divisor
    return cast(y, x.dtype)


def _is_plain(slides: Sequence[Slide]) -> bool:
    return len(slides) <= 2 and all(slide.dilation == 1 for slide in slides)


def _standard(op: Any, x: Any, slides: Sequence[Slide], **padding: Any) -> Any:
    ksize, strides = nhwc_list([s.taps for s in slides]), nhwc_list([s.stride for s in slides])
    return from_nhwc(op(to_nhwc(x), ksize, strides, **padding), rank(x))


def _rounded_up(x: Any, axis: int, slide: Slide) -> Slide:
    """With room for one more window, if that would start before the end of the input."""
    if slide.stride == 1:
        return slide
    end = slide.before + size(x, axis)
    room = end + slide.after - slide.span
    extra = -room % slide.stride
    return slide._replace(after=slide.after + ops.select_v2(room + extra < end, extra, 0))


def _places(x: Any, axis: int, slide: Slide) -> Any:
    """The index that each tap reads at each step, in the shape `[taps, steps]`."""
    room = slide.before + size(x, axis) + slide.after - slide.span
    starts = count_to(ops.maximum(room // slide.stride + 1, 0)) * slide.stride - slide.before
    return starts + (count_to(integers(slide.taps)) * slide.dilation)[:, None]


def _inside(places: Any, length: Any) -> Any:
    return (places >= 0) & (places < length)


def _gathered(x: Any, axis: int, places: Any, outside: float) -> Any:
    length = size(x, axis)
    taken = ops.gather_v2(x, clamped(places, length), axis)
    return ops.select_v2(trailing(_inside(places, length), rank(x) - axis - 1), taken, outside)
