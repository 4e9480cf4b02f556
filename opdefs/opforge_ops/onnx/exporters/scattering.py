"""Ops that read or write the slices that tuples of indices name, and totals by segment."""

from collections.abc import Callable
from typing import Any

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops.library import ops
from opforge_ops.onnx.exporters.operands import cast, int64, number, rank, vector


def _tuples(onnx: Writer, indices: of.Value, policy: str) -> Any:
    if policy == "IGNORE":
        raise NotImplementedError("bad_indices_policy='IGNORE'")
    if indices.shape[-1] == 0:
        raise NotImplementedError("a tuple of no indices")
    return int64(onnx, indices)


def _wide(dtype: of.DType) -> of.DType:
    """ONNX Runtime has no reductions in ScatterND for floats of 16 bits, nor a maximum of bools."""
    wider = {"float16": "float32", "bfloat16": "float32", "bool": "int32"}
    return of.as_dtype(wider.get(dtype.name, dtype))


def _reduced(onnx: Writer, start: Any, tuples: Any, updates: of.Value, reduction: str) -> Any:
    """`start` has the wide type already."""
    dtype, wide = updates.dtype, _wide(updates.dtype)
    result = onnx.ScatterND(start, tuples, cast(onnx, updates, dtype, wide), reduction=reduction)
    return cast(onnx, result, wide, dtype)


@exporter(ops.gather_nd)
def gather_nd(onnx: Writer, x: of.Value, indices: of.Value, *, bad_indices_policy: str) -> Any:
    return onnx.GatherND(x, _tuples(onnx, indices, bad_indices_policy))


@exporter(ops.scatter_nd)
def scatter_nd(
    onnx: Writer, indices: of.Value, updates: of.Value, shape: of.Value, *, bad_indices_policy: str
) -> Any:
    if updates.dtype == "string":
        raise NotImplementedError("a sum of strings")
    zeros = onnx.Expand(number(0, _wide(updates.dtype)), vector(onnx, shape))
    return _reduced(onnx, zeros, _tuples(onnx, indices, bad_indices_policy), updates, "add")


def _tensor_scatter(reduction: str | None) -> Callable[..., Any]:
    def convert(
        onnx: Writer, x: of.Value, indices: of.Value, updates: of.Value, *, bad_indices_policy: str
    ) -> Any:
        tuples = _tuples(onnx, indices, bad_indices_policy)
        if reduction is None:
            return onnx.ScatterND(x, tuples, updates)
        return _reduced(onnx, cast(onnx, x, x.dtype, _wide(x.dtype)), tuples, updates, reduction)

    return convert


exporter(ops.tensor_scatter_update)(_tensor_scatter(None))
exporter(ops.tensor_scatter_max)(_tensor_scatter("max"))
exporter(ops.tensor_scatter_min)(_tensor_scatter("min"))


def _by_segment(reduction: str, identity: int) -> Callable[..., Any]:
    def convert(onnx: Writer, data: of.Value, ids: of.Value, count: of.Value) -> Any:
        """Data with a negative id goes to one more segment, which is then dropped."""
        rows, segments = vector(onnx, count), int64(onnx, ids)
        shape = onnx.Concat(onnx.Add(rows, 1), onnx.Shape(data, start=rank(ids)), axis=0)
        places = onnx.Where(onnx.Less(segments, 0), int64(onnx, count), segments)
        start = onnx.Expand(number(identity, _wide(data.dtype)), shape)
        totals = _reduced(onnx, start, onnx.Unsqueeze(places, [-1]), data, reduction)
        return onnx.Slice(totals, [0], rows, [0])

    return convert


exporter(ops.unsorted_segment_sum)(_by_segment("add", 0))
exporter(ops.unsorted_segment_prod)(_by_segment("mul", 1))
