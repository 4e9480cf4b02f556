"""Ops that write or add elements into a tensor by position."""

from collections.abc import Callable
from typing import Any

from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import (
    coordinates,
    count_to,
    from_start,
    integers,
    items,
    position,
    product,
    rank,
    reshaped,
    shaped,
    size,
    sizes,
    trailing,
    tuples_from_start,
)
from opforge_ops.precision import cast, widened


@importer("ScatterND")
def scatter_nd(x: Any, indices: Any, updates: Any, *, reduction: str = "none") -> Any:
    return _scatter(x, tuples_from_start(indices, x), updates, reduction)


@importer("Scatter")
@importer("ScatterElements")
def scatter_elements(
    x: Any, indices: Any, updates: Any, *, axis: int, reduction: str = "none"
) -> Any:
    x = shaped(x, [None] * rank(indices))
    places = coordinates(sizes(indices))
    places[position(axis, rank(x))] = from_start(indices, size(x, axis))
    return _scatter(x, ops.pack(places, axis=-1), updates, reduction)


@importer("TensorScatter")
def tensor_scatter(cache: Any, update: Any, starts: Any = None, *, axis: int, mode: str) -> Any:
    if mode not in ("linear", "circular"):
        raise NotImplementedError(f"mode={mode!r}")
    if (axis := position(axis, rank(cache))) == 0:
        raise ValueError("axis 0 is that of the batch, so it cannot be that of the sequence")
    *others, steps = coordinates(sizes(update)[: axis + 1])
    if starts is not None:
        steps = steps + trailing(shaped(integers(starts), update.shape[:1]), axis)
    if mode == "circular":
        steps = steps % size(cache, axis)
    return _scatter(cache, ops.pack([*others, steps], axis=-1), update, "none")


@importer("Col2Im")
def col2im(
    x: Any,
    image_shape: Any,
    block_shape: Any,
    *,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Any:
    """Each element is added to the pixel that its tap of its block lies on."""
    image, block = items(integers(image_shape)), items(integers(block_shape))
    count, ones = len(image), [1] * len(image)
    dilations, pads, strides = dilations or ones, pads or [0, 0] * count, strides or ones
    if min(dilations + strides, default=1) < 1 or min(pads, default=0) < 0:
        raise ValueError("dilations and strides must be positive, and pads must not be negative")
    pixels = integers([[0]])  # by tap and by block, and negative in the padding
    for length, taps, dilation, stride, before, after in zip(
        image, block, dilations, strides, pads[:count], pads[count:], strict=True
    ):
        starts = ops.range(integers(-before), length + after - (taps - 1) * dilation, stride)
        places = (count_to(taps)[:, None] * dilation + starts)[:, None, :]
        is_inside = (places >= 0) & (places < length)
        joined = ops.select_v2(is_inside, pixels[:, None, :, None] * length + places, -1)
        pixels = reshaped(joined, [size(pixels, 0) * taps, size(pixels, 1) * size(starts, 0)])
    batch, rows, blocks = sizes(shaped(x, [None] * 3))
    channels = rows // product(block)
    columns = ops.transpose(reshaped(x, [batch, channels, product(block), blocks]), [2, 3, 0, 1])
    sums = cast(ops.unsorted_segment_sum(widened(columns), pixels, product(image)), x.dtype)
    return reshaped(ops.transpose(sums, [1, 2, 0]), [batch, channels, *image])


def _scatter(x: Any, tuples: Any, updates: Any, reduction: str) -> Any:
    if reduction not in _REDUCTIONS:
        raise NotImplementedError(f"reduction={reduction!r}")
    if reduction != "none" and x.dtype == "string":
        raise NotImplementedError(f"reduction={reduction!r} of strings")
    if x.dtype == "bool":
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    return shaped(_REDUCTIONS[reduction](x, tuples, updates), x.shape)


def _sum(x: Any, tuples: Any, updates: Any) -> Any:
    terms = ops.scatter_nd(tuples, widened(updates), ops.shape(x, "int64"))
    return cast(widened(x) + terms, x.dtype)


def _product(x: Any, tuples: Any, updates: Any) -> Any:
    count, shape = ops.size(x, "int64"), ops.shape(x, "int64")
    targets = ops.gather_nd(ops.reshape(count_to(count), shape), tuples)
    factors = ops.unsorted_segment_prod(widened(updates), targets, count)
    return cast(widened(x) * ops.reshape(factors, shape), x.dtype)


def _mean(x: Any, tuples: Any, updates: Any) -> Any:
    """Of the old element and its updates. Integers are rounded down."""
    if x.dtype.kind not in ("int", "float"):
        raise ValueError(f"there is no mean of {x.dtype}")
    wide = "float64" if x.dtype.kind == "float" else "uint64" if x.dtype == "uint64" else "int64"
    old, new = cast(x, wide), cast(updates, wide)
    counts = _sum(ops.ones_like(old), tuples, ops.ones_like(new))
    if x.dtype.kind == "float":
        return cast(_sum(old, tuples, new) / counts, x.dtype)
    # Each term is divided first, so that no sum overflows.
    divisors = ops.gather_nd(counts, tuples)
    remainders = _sum(old % counts, tuples, new % divisors)
    return cast(_sum(old // counts, tuples, new // divisors) + remainders // counts, x.dtype)


_REDUCTIONS: dict[str, Callable[[Any, Any, Any], Any]] = {
    # ONNX forbids naming a place twice, but PyTorch exports that. Runtimes let the last one win.
    "none": ops.tensor_scatter_update,
    "add": _sum,
    "mul": _product,
    "max": ops.tensor_scatter_max,
    "min": ops.tensor_scatter_min,
    "mean": _mean,
}
