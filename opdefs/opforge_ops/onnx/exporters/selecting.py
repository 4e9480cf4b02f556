"""Ops that pick elements by position."""

from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops.arrays.strided import index_key
from opforge_ops.library import ops
from opforge_ops.onnx.exporters.operands import (
    cast,
    fixed,
    int64,
    rank,
    size,
    transposed,
    vector,
)

_END, _START = 2**63 - 1, -(2**63)
"""Past the last element, and before the first."""


@exporter(ops.slice)
def slice_(onnx: Writer, x: of.Value, begin: of.Value, size: of.Value) -> Any:
    if x.shape.rank == 0:
        return x
    starts, lengths = vector(onnx, begin), vector(onnx, size)
    if isinstance(starts, np.ndarray) and isinstance(lengths, np.ndarray):
        return onnx.Slice(x, starts, np.where(lengths < 0, _END, starts + lengths))
    ends = onnx.Where(onnx.Less(lengths, 0), _END, onnx.Add(starts, lengths))
    return onnx.Slice(x, starts, ends, None if x.shape.rank is None else range(x.shape.rank))


@exporter(ops.reverse_v2)
def reverse(onnx: Writer, x: of.Value, axis: of.Value) -> Any:
    axes = [i for i in fixed("axis", axis) if not _is_empty(x, i)]
    back = [-1] * len(axes)
    return onnx.Slice(x, back, [_START] * len(axes), axes, back) if axes else x


@exporter(ops.strided_slice)
def strided_slice(
    onnx: Writer, x: of.Value, begin: of.Value, end: of.Value, strides: of.Value, **masks: Any
) -> Any:
    """A Slice, then a Gather for each single index, and then the new axes."""
    steps = fixed("strides", strides)
    positions = range(len(steps))
    key = index_key(positions, positions, steps, masks)  # its bounds say where to find the bounds
    slices, picks = [], []
    for axis, part in _with_axes([part for part in key if part is not None]):
        if not isinstance(part, slice):
            picks.append((axis, _item(onnx, begin, part)))
        elif part != slice(None, None, 1) and not _is_empty(x, axis):
            slices.append((*_bounds(onnx, x, axis, part, begin, end), axis, part.step))
    y = onnx.Slice(x, *(_joined(onnx, row) for row in zip(*slices, strict=True))) if slices else x
    # In this order, no Gather moves an axis that a later one names.
    for axis, index in sorted(picks, key=lambda pick: -abs(pick[0])):
        y = onnx.Gather(y, index, axis=axis)
    kept = _with_axes([part for part in key if not isinstance(part, int)])
    new_axes = [axis for axis, part in kept if part is None]
    return onnx.Unsqueeze(y, new_axes) if new_axes else y


def _with_axes(parts: list[Any]) -> list[tuple[int, Any]]:
    """Those after the ellipsis count from the end, so that the rank need not be known."""
    gap = parts.index(...)
    return [(i if i < gap else i - len(parts), x) for i, x in enumerate(parts) if i != gap]


def _item(onnx: Writer, bounds: of.Value, position: int) -> Any:
    values = int64(onnx, bounds)
    return (
        int(values[position]) if isinstance(values, np.ndarray) else onnx.Gather(values, position)
    )


def _is_empty(x: of.Value, axis: int) -> bool:
    """Such an axis needs no Slice, and onnx 1.17 infers that a backward one gives an element."""
    return x.shape.rank is not None and x.shape[axis] == 0


def _bounds(
    onnx: Writer, x: of.Value, axis: int, part: slice, begin: of.Value, end: of.Value
) -> tuple[Any, Any]:
    is_forward = part.step > 0
    start = (0 if is_forward else -1) if part.start is None else _item(onnx, begin, part.start)
    stop = (_END if is_forward else _START) if part.stop is None else _item(onnx, end, part.stop)
    if is_forward or (part.start is None and part.stop is None):
        return start, stop
    # Going back from before the first element, Python takes nothing and ONNX that element.
    length = size(onnx, x, axis)
    stop = onnx.Where(onnx.Greater(stop, length), length, stop)
    return start, onnx.Where(onnx.Less(start, onnx.Neg(length)), 0, stop)


def _joined(onnx: Writer, scalars: tuple[Any, ...]) -> Any:
    if all(isinstance(item, int) for item in scalars):
        return scalars
    parts = [[x] if isinstance(x, int) else onnx.Unsqueeze(x, [0]) for x in scalars]
    return onnx.Concat(*parts, axis=0)


@exporter(ops.gather_v2)
def gather(onnx: Writer, x: of.Value, indices: of.Value, axis: of.Value, *, batch_dims: int) -> Any:
    along, picks = fixed("axis", axis), int64(onnx, indices)
    batch = batch_dims + rank(indices) if batch_dims < 0 else batch_dims
    if not batch:
        return onnx.Gather(x, picks, axis=along)
    # GatherND indexes the axis just after the batch, so move the axis there and the picks back.
    along, count = x.shape.axis(along), rank(indices) - batch
    order = [*range(batch), along, *range(batch, along), *range(along + 1, rank(x))]
    y = onnx.GatherND(transposed(onnx, x, order), onnx.Unsqueeze(picks, [-1]), batch_dims=batch)
    axes = list(range(rank(x) - 1 + count))
    axes[batch : along + count] = axes[batch + count : along + count] + axes[batch : batch + count]
    return transposed(onnx, y, axes)


@exporter(ops.where)
def where(onnx: Writer, x: of.Value) -> Any:
    if x.shape.rank == 0:
        raise NotImplementedError("a scalar input")
    return onnx.Transpose(onnx.NonZero(cast(onnx, x, x.dtype, "bool")), perm=[1, 0])


@exporter(ops.roll)
def roll(onnx: Writer, x: of.Value, shift: of.Value, axis: of.Value) -> Any:
    y, shifts = x, vector(onnx, shift)
    for position, along in enumerate(np.ravel(fixed("axis", axis)).tolist()):
        length = size(onnx, x, along)
        period = onnx.Max(length, 1)
        places = onnx.Mod(onnx.Gather(shifts, position), period)
        y = onnx.Gather(y, onnx.Mod(onnx.Sub(onnx.Range(0, length, 1), places), period), axis=along)
    return y


@exporter(ops.reverse_sequence)
def reverse_sequence(
    onnx: Writer, x: of.Value, lengths: of.Value, *, seq_dim: int, batch_dim: int
) -> Any:
    """ONNX wants those two axes first."""
    order = [batch_dim, seq_dim, *(i for i in range(rank(x)) if i not in (batch_dim, seq_dim))]
    sequences = transposed(onnx, x, order)
    y = onnx.ReverseSequence(sequences, int64(onnx, lengths), batch_axis=0, time_axis=1)
    return transposed(onnx, y, np.argsort(order).tolist())


@exporter(ops.unique)
def unique(onnx: Writer, x: of.Value, *, out_idx: of.DType) -> Any:
    keys = cast(onnx, x, x.dtype, "int64") if x.dtype.kind in ("bool", "int") else x
    if x.dtype.kind == "float":  # ONNX leaves NaN open, so each gets a negative key of its own
        wide = cast(onnx, x, x.dtype, "float64")
        is_nan = onnx.IsNaN(wide)
        groups = onnx.Unique(onnx.Where(is_nan, 0.0, wide), sorted=0, outputs=3)[2]
        keys = onnx.Where(is_nan, onnx.Sub(-1, onnx.Range(0, size(onnx, x, 0), 1)), groups)
    _, firsts, groups = onnx.Unique(keys, sorted=0, outputs=3)
    return onnx.Gather(x, firsts), cast(onnx, groups, "int64", out_idx)
