"""Pad, where a negative amount crops."""

from collections.abc import Sequence
from typing import Any

from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import (
    clamped,
    integers,
    items,
    known,
    rank,
    scalar,
    shaped,
    size,
    spread,
    vector,
)
from opforge_ops.shape_rules import of_rank


@importer("Pad")
def pad(x: Any, pads: Any, value: Any = None, axes: Any = None, *, mode: str) -> Any:
    if axes is None and pads.shape.size is not None:
        x = shaped(x, of_rank(pads.shape.size // 2))
    half = rank(x) if axes is None else axes.shape.size
    if half is None:
        sides = ops.split(0, pads, 2)
    else:
        amounts = items(shaped(pads, [2 * half]))
        sides = vector(amounts[:half]), vector(amounts[half:])
    before, after = (spread(side, axes, [integers(0)] * rank(x)) for side in sides)
    if mode == "constant":
        return cropped(padded(x, before, after, value), before, after)
    x = cropped(x, before, after)
    before, after = _positive(before), _positive(after)
    if mode == "reflect" and _changed(before, after):
        result = ops.mirror_pad(x, _table(before, after), "REFLECT")
        return _keeping(result, x, before, after)
    if mode not in ("reflect", "edge", "wrap"):
        raise NotImplementedError(f"mode={mode!r}")
    for axis in _changed(before, after):
        length = size(x, axis)
        places = ops.range(-before[axis], length + after[axis], 1)
        x = ops.gather_v2(x, clamped(places, length) if mode == "edge" else places % length, axis)
    return x


def padded(x: Any, before: Sequence[Any], after: Sequence[Any], value: Any = None) -> Any:
    """With the positive amounts added."""
    before, after = _positive(before), _positive(after)
    if not _changed(before, after):
        return x
    table = _table(before, after)
    result = ops.pad(x, table) if value is None else ops.pad_v2(x, table, scalar(value))
    return _keeping(result, x, before, after)


def cropped(x: Any, before: Sequence[Any], after: Sequence[Any]) -> Any:
    """With the negative amounts removed."""
    before, after = (_positive([-amount for amount in side]) for side in (before, after))
    if not _changed(before, after):
        return x
    kept = [size(x, axis) - before[axis] - after[axis] for axis in range(len(before))]
    # Slice reads a size of -1 as "the rest", and refuses -2.
    checked = [ops.select_v2(length < 0, -2, length) for length in kept]
    return _keeping(ops.slice(x, vector(before), vector(checked)), x, before, after)


def _positive(amounts: Sequence[Any]) -> list[Any]:
    return [ops.maximum(integers(amount), 0) for amount in amounts]


def _changed(before: Sequence[Any], after: Sequence[Any]) -> list[int]:
    return [i for i in range(len(before)) if (known(before[i]), known(after[i])) != (0, 0)]


def _table(before: Sequence[Any], after: Sequence[Any]) -> Any:
    return ops.pack([vector(before), vector(after)], axis=1)


def _keeping(result: Any, x: Any, before: Sequence[Any], after: Sequence[Any]) -> Any:
    """The result, known to have the size of `x` on each axis that is left alone."""
    changed = _changed(before, after)
    return shaped(result, [None if axis in changed else n for axis, n in enumerate(x.shape)])
