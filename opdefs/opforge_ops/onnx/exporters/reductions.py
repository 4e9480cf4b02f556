"""Reductions, running sums and rankings."""

from collections.abc import Callable
from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops.library import ops
from opforge_ops.onnx.exporters.operands import (
    cast,
    fixed,
    number,
    vector,
    wide_type,
    widely,
)


def _reduction(op_type: str) -> Callable[..., Any]:
    def convert(onnx: Writer, x: of.Value, axes: of.Value, *, keep_dims: bool) -> Any:
        def reduce(x: Any, op_type: str = op_type) -> Any:
            write = getattr(onnx, op_type)
            return write(x, vector(onnx, axes), keepdims=keep_dims, noop_with_empty_axes=1)

        if axes.shape.size == 0:
            return x
        if x.dtype == "bool":  # ONNX Runtime refuses to reduce no bools
            return onnx.Greater(reduce(cast(onnx, x, "bool", "int32")), np.int32(0))
        if op_type == "ReduceMean" and x.dtype.kind == "float" and x.shape.size == 0:
            return onnx.Add(reduce(x), number(np.nan, x.dtype))  # ONNX leaves it undefined
        if op_type in ("ReduceMax", "ReduceMin") and x.dtype.kind == "float":
            # ONNX Runtime passes over most NaNs.
            nans = reduce(cast(onnx, onnx.IsNaN(x), "bool", "int32"), "ReduceMax")
            return onnx.Where(onnx.Less(nans, np.int32(1)), reduce(x), number(np.nan, x.dtype))
        if x.dtype == wide_type(x.dtype):
            return reduce(x)
        if op_type not in ("ReduceMax", "ReduceMin"):
            return widely(onnx, x.dtype, reduce, x)
        # Of no elements, the result is the limit of the type, and not of the wider one.
        low, high = (
            number(n, wide_type(x.dtype)) for n in (x.dtype.limits.min, x.dtype.limits.max)
        )
        return widely(onnx, x.dtype, lambda x: onnx.Clip(reduce(x), low, high), x)

    return convert


for _op, _name in {
    ops.all: "ReduceMin",
    ops.any: "ReduceMax",
    ops.max: "ReduceMax",
    ops.mean: "ReduceMean",
    ops.min: "ReduceMin",
    ops.prod: "ReduceProd",
    ops.sum: "ReduceSum",
}.items():
    exporter(_op)(_reduction(_name))


def _extreme(op_type: str) -> Callable[..., Any]:
    def convert(onnx: Writer, x: of.Value, axis: of.Value, *, output_type: of.DType) -> Any:
        numbers = cast(onnx, x, x.dtype, wide_type(x.dtype))
        if x.dtype.kind == "float":
            # NaN ties with the last finite float, as in the kernel. ONNX leaves its rank open.
            is_max = op_type == "ArgMax"
            worst = number(x.dtype.limits.min if is_max else x.dtype.limits.max, x.dtype)
            numbers = onnx.Where((onnx.Greater if is_max else onnx.Less)(x, worst), x, worst)
        index = getattr(onnx, op_type)(numbers, axis=fixed("dimension", axis), keepdims=0)
        return cast(onnx, index, "int64", output_type)

    return convert


exporter(ops.arg_max)(_extreme("ArgMax"))
exporter(ops.arg_min)(_extreme("ArgMin"))


@exporter(ops.top_k_v2)
def top_k(onnx: Writer, x: of.Value, k: of.Value, *, index_type: of.DType) -> Any:
    wide = wide_type(x.dtype)
    values, indices = onnx.TopK(cast(onnx, x, x.dtype, wide), vector(onnx, k), outputs=2)
    return cast(onnx, values, wide, x.dtype), cast(onnx, indices, "int64", index_type)


@exporter(ops.cumsum)
def cumsum(onnx: Writer, x: of.Value, axis: of.Value, *, exclusive: bool, reverse: bool) -> Any:
    attrs = {"exclusive": exclusive, "reverse": reverse}
    return widely(onnx, x.dtype, lambda x: onnx.CumSum(x, axis, **attrs), x)
