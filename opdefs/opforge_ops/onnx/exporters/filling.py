"""Ops that make a tensor, repeat one or pad one."""

from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops.library import ops
from opforge_ops.onnx.exporters.operands import (
    cast,
    choose,
    fixed,
    int64,
    number,
    rank,
    size,
    vector,
    widely,
)


def _scalar(onnx: Writer, x: of.Value) -> Any:
    """The standard op also takes a vector of one item."""
    return x if x.shape.rank == 0 else onnx.Reshape(x, np.zeros(0, np.int64))


@exporter(ops.fill)
def fill(onnx: Writer, dims: of.Value, value: of.Value) -> Any:
    return onnx.Expand(_scalar(onnx, value), vector(onnx, dims))


@exporter(ops.zeros_like)
def zeros_like(onnx: Writer, x: of.Value) -> Any:
    return onnx.Expand(
        np.array("", object) if x.dtype == "string" else number(0, x.dtype), onnx.Shape(x)
    )


@exporter(ops.ones_like)
def ones_like(onnx: Writer, x: of.Value) -> Any:
    return onnx.Expand(number(1, x.dtype), onnx.Shape(x))


@exporter(ops.range)
def range_(onnx: Writer, start: of.Value, limit: of.Value, delta: of.Value) -> Any:
    first, last, step = (_scalar(onnx, x) for x in (start, limit, delta))
    if start.dtype.kind == "int":
        return widely(onnx, start.dtype, onnx.Range, first, last, step)
    # ONNX's Range would divide in float64, and so might count one more step.
    count = cast(onnx, onnx.Ceil(onnx.Div(onnx.Sub(last, first), step)), start.dtype, "int64")
    steps = cast(onnx, onnx.Range(0, count, 1), "int64", start.dtype)
    return onnx.Add(first, onnx.Mul(steps, step))


@exporter(ops.one_hot)
def one_hot(
    onnx: Writer, indices: of.Value, depth: of.Value, on: of.Value, off: of.Value, *, axis: int
) -> Any:
    """Not with ONNX's OneHot, where a negative index counts from the end."""
    classes = onnx.Range(0, int64(onnx, depth), 1)
    if axis != -1 and axis < rank(indices):
        classes = onnx.Unsqueeze(classes, range(1, rank(indices) - axis + 1))
    is_on = onnx.Equal(onnx.Unsqueeze(int64(onnx, indices), [axis]), classes)
    return choose(onnx, on.dtype, is_on, on, off)


@exporter(ops.broadcast_to)
def broadcast_to(onnx: Writer, x: of.Value, shape: of.Value) -> Any:
    return onnx.Expand(x, vector(onnx, shape))


@exporter(ops.tile)
def tile(onnx: Writer, x: of.Value, multiples: of.Value) -> Any:
    return onnx.Tile(x, vector(onnx, multiples))


def pads(onnx: Writer, paddings: of.Value) -> Any:
    """ONNX lists every amount before, and then every amount after."""
    table = int64(onnx, paddings)
    if isinstance(table, np.ndarray):
        return table.T.ravel()
    return onnx.Reshape(onnx.Transpose(table), [-1])


@exporter(ops.pad)
@exporter(ops.pad_v2)
def pad(onnx: Writer, x: of.Value, paddings: of.Value, *value: of.Value) -> Any:
    return _padded(onnx, x, paddings, *value)


def _padded(onnx: Writer, x: of.Value, paddings: of.Value, *value: of.Value, **attrs: Any) -> Any:
    def write(x: Any, *value: Any) -> Any:
        return onnx.Pad(x, pads(onnx, paddings), *value, **attrs)

    if x.shape.rank == 0:
        return x
    is_missing = x.dtype in ("int16", "uint16")  # from ONNX Runtime
    return widely(onnx, x.dtype, write, x, *value) if is_missing else write(x, *value)


@exporter(ops.mirror_pad)
def mirror_pad(onnx: Writer, x: of.Value, paddings: of.Value, *, mode: str) -> Any:
    if mode == "REFLECT":
        return _padded(onnx, x, paddings, mode="reflect")
    y = x
    for axis, (before, after) in enumerate(fixed("paddings", paddings)):
        if before or after:  # ONNX has no mode that repeats the edge in the mirror image
            length = size(onnx, x, axis)
            head = np.arange(before)[::-1]
            tail = onnx.Sub(length, np.arange(1, after + 1))
            y = onnx.Gather(y, onnx.Concat(head, onnx.Range(0, length, 1), tail, axis=0), axis=axis)
    return y
