"""Unique, of elements or of slices."""

from typing import Any

from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import (
    count_to,
    integers,
    known,
    position,
    product,
    rank,
    reshaped,
    size,
    sizes,
    vector,
)
from opforge_ops.precision import cast


@importer("Unique")
def unique(x: Any, *, sorted: int, axis: int | None = None) -> Any:
    if axis is None:
        x, axis = ops.reshape(x, [-1]), 0
    axis, length = position(axis, rank(x)), size(x, axis)
    others = [i for i in range(rank(x)) if i != axis]
    width = known(product(sizes(x)[i] for i in others))
    if width is None:
        raise NotImplementedError("an axis whose slices have an unknown size")
    keys = _row_keys(ops.transpose(x, [axis, *others]), length, width, bool(sorted))
    inverse, count = _numbered(keys, bool(sorted))
    none_yet = ops.fill(vector([count]), length)
    firsts = ops.tensor_scatter_min(none_yet, inverse[:, None], count_to(length))
    counts = ops.unsorted_segment_sum(ops.ones_like(inverse), inverse, count)
    return ops.gather_v2(x, firsts, axis), firsts, inverse, counts


def _row_keys(x: Any, length: Any, width: int, in_order: bool) -> Any:
    """An element for each row that compares as the row does. Each round joins columns in pairs."""
    if width == 0:
        return ops.fill(vector([length]), integers(0))
    while width > 1:
        numbers, count = _numbered(ops.reshape(x, [-1]), in_order)
        rows = ops.pad(reshaped(numbers, [length, width]), [[0, 0], [0, width % 2]])
        x, width = rows[:, ::2] * count + rows[:, 1::2], (width + 1) // 2
    return reshaped(x, [length])


def _numbered(x: Any, in_order: bool) -> tuple[Any, Any]:
    """A number for each element, which equal ones share, and how many numbers there are."""
    distinct, numbers = ops.unique(x, "int64")
    count = size(distinct, 0)
    if not in_order:
        return numbers, count
    if x.dtype.kind not in ("bool", "int", "float"):
        raise NotImplementedError(f"sorting values of type {x.dtype}")
    keys = cast(distinct, "int32") if x.dtype == "bool" else distinct
    _, greatest_first = ops.top_k_v2(keys, count, index_type="int64")
    places = ops.unsorted_segment_sum(count - 1 - count_to(count), greatest_first, count)
    return ops.gather_v2(places, numbers, 0), count
