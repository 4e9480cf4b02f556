"""Pooling. What the standard ops cannot express is done one axis at a time, with gathers."""

import math
from collections.abc import Sequence
from typing import Any

import opforge as of
from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.normalization import norm
from opforge_ops.onnx.importers.sizes import (
    count_to,
    integers,
    items,
    product,
    rank,
    reshaped,
    shaped,
    size,
    sizes,
    trailing,
    vector,
)
from opforge_ops.onnx.importers.windows import (
    Numbers,
    Slide,
    amounts,
    channels_first,
    channels_last,
    explicit_slides,
    gathered,
    is_inside,
    layout_list,
    placed,
    rounded,
    slides_over,
    tap_places,
    with_padding,
)
from opforge_ops.precision import cast, widened


@importer("GlobalAveragePool")
def global_average_pool(x: Any) -> Any:
    return ops.mean(x, integers(range(2, rank(x))), keep_dims=True)


@importer("GlobalMaxPool")
def global_max_pool(x: Any) -> Any:
    return ops.max(x, integers(range(2, rank(x))), keep_dims=True)


@importer("GlobalLpPool")
def global_lp_pool(x: Any, *, p: float) -> Any:
    return cast(norm(x, p, integers(range(2, rank(x)))), x.dtype)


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
    storage_order: int = 0,
    output_count: int,
) -> Any:
    slides = slides_over(x, kernel_shape, auto_pad, pads, strides, dilations)
    slides = rounded(x, slides, auto_pad, ceil_mode)
    y = _maxima(x, slides, auto_pad)
    return y if output_count == 1 else (y, _indices(x, slides, storage_order))


def _maxima(x: Any, slides: Sequence[Slide], auto_pad: str) -> Any:
    pool, lowest = ops.max_pool3d if len(slides) == 3 else ops.max_pool, _lowest(x)
    if _is_plain(slides) and x.dtype.name in pool.op_def.attrs_by_name["T"].allowed:
        if auto_pad == "SAME_UPPER":
            return _standard(pool, x, slides, padding="SAME")
        limits = [slide.taps for slide in slides for _ in range(2)]
        pairs = zip(amounts(slides), limits, strict=True)
        if all(n is not None and 0 <= n < taps for n, taps in pairs):
            whole, attrs = placed(x, slides, of.constant(lowest, x.dtype))
            return _standard(pool, whole, slides, **attrs)
    y = _without_nan(x)  # like the standard op
    for axis, slide in enumerate(slides, 2):
        y = ops.max(gathered(y, axis, tap_places(y, axis, slide), lowest), axis)
    if x.dtype.kind != "float" or all(slide.dilation == 1 for slide in slides):
        return y
    # ONNX Runtime and ONNX's reference both keep a NaN that a dilated window starts with.
    first = _first_of_each_window(x, slides)
    return ops.select_v2(ops.is_nan(first), first, y)


def _lowest(x: Any) -> float:
    return -math.inf if x.dtype.kind == "float" else int(x.dtype.limits.min)


def _without_nan(x: Any) -> Any:
    return ops.select_v2(ops.is_nan(x), -math.inf, x) if x.dtype.kind == "float" else x


def _indices(x: Any, slides: Sequence[Slide], storage_order: int) -> Any:
    """The offset of the first greatest value in each window, or -1 if it has only padding."""
    shape, count = sizes(x), product(sizes(x))
    y, first = _without_nan(x), reshaped(count_to(count), shape)
    for axis, slide in enumerate(slides, 2):
        places = tap_places(y, axis, slide)
        taps, offsets = gathered(y, axis, places, _lowest(x)), gathered(first, axis, places, count)
        y = ops.max(taps, axis)
        first = ops.min(
            ops.select_v2(ops.equal(taps, ops.expand_dims(y, axis)), offsets, count), axis
        )
    stored = count_to(count)
    if storage_order:  # the axes of space count as column-major
        order = [0, 1, *reversed(range(2, len(shape)))]
        stored = ops.reshape(
            ops.transpose(reshaped(stored, [shape[i] for i in order]), order), [-1]
        )
    return ops.gather_v2(ops.concat_v2([stored, integers([-1])], 0), first, 0)


def _first_of_each_window(x: Any, slides: Sequence[Slide]) -> Any:
    """Padding does not count."""
    for axis, slide in enumerate(slides, 2):
        places = tap_places(x, axis, slide)
        x = gathered(x, axis, ops.min(ops.select_v2(places < 0, size(x, axis), places), 0), 0)
    return x


@importer("MaxUnpool")
def max_unpool(
    x: Any,
    indices: Any,
    output_shape: Any = None,
    *,
    kernel_shape: Sequence[int],
    pads: Numbers = None,
    strides: Numbers = None,
) -> Any:
    shape = sizes(x)
    slides = explicit_slides(kernel_shape, rank(x) - 2, "NOTSET", pads, strides, None)
    for axis, slide in enumerate(slides, 2):
        shape[axis] = (shape[axis] - 1) * slide.stride + slide.taps - slide.before - slide.after
    if output_shape is not None:
        shape = items(shaped(integers(output_shape), [rank(x)]))
    zeros = ops.fill(vector([product(shape)]), of.constant(0, x.dtype))
    return reshaped(ops.tensor_scatter_update(zeros, indices[..., None], x), shape)


@importer("LpPool")
def lp_pool(
    x: Any,
    *,
    auto_pad: str,
    kernel_shape: Sequence[int],
    p: float,
    ceil_mode: int = 0,
    pads: Numbers = None,
    strides: Numbers = None,
    dilations: Numbers = None,
) -> Any:
    """The norm of a window is that of the norms of its rows."""
    y, slides = widened(x), slides_over(x, kernel_shape, auto_pad, pads, strides, dilations)
    for axis, slide in enumerate(rounded(x, slides, auto_pad, ceil_mode), 2):
        y = ops.squeeze(norm(gathered(y, axis, tap_places(y, axis, slide), 0), p, axis), [axis])
    return cast(y, x.dtype)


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
    stated = slides_over(x, kernel_shape, auto_pad, pads, strides, dilations)
    slides = rounded(x, stated, auto_pad, ceil_mode)
    is_as_stated = slides is stated or amounts(slides) == amounts(stated)
    if count_include_pad and not is_as_stated and any(s.dilation > 1 for s in slides):
        # ONNX's tests count what ceil_mode adds here, and ONNX Runtime does not.
        raise NotImplementedError("count_include_pad with both ceil_mode and dilations")
    if _is_plain(slides) and is_as_stated:
        pool = ops.avg_pool3d if len(slides) == 3 else ops.avg_pool
        if count_include_pad or set(amounts(slides)) == {0}:
            return _standard(pool, with_padding(x, slides), slides, padding="VALID")
        same = slides_over(x, kernel_shape, "SAME_UPPER", None, strides, dilations)
        if auto_pad == "SAME_UPPER" or None not in amounts(same) == amounts(slides):
            return _standard(pool, x, slides, padding="SAME")
    y = widened(x)
    for axis, (slide, given) in enumerate(zip(slides, stated, strict=True), 2):
        places, length = tap_places(y, axis, slide), size(y, axis)
        # As in ONNX Runtime and PyTorch, what ceil_mode adds to the padding does not count.
        counts = places < length + given.after if count_include_pad else is_inside(places, length)
        divisor = trailing(ops.sum(ops.cast(counts, y.dtype), 0), rank(x) - axis - 1)
        y = ops.sum(gathered(y, axis, places, 0), axis) / divisor
    return cast(y, x.dtype)


def _is_plain(slides: Sequence[Slide]) -> bool:
    return len(slides) <= 3 and all(slide.dilation == 1 for slide in slides)


def _standard(op: Any, x: Any, slides: Sequence[Slide], **padding: Any) -> Any:
    ksize, strides = layout_list([s.taps for s in slides]), layout_list([s.stride for s in slides])
    return channels_first(op(channels_last(x), ksize, strides, **padding), rank(x))
