"""Ops that make a run fail."""

from typing import Any

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops import core, logic


@exporter(core.Assert)
def assert_(onnx: Writer, condition: of.Value, data: list[of.Value]) -> None:
    onnx.require(condition)


@exporter(logic.CheckNumerics)
def check_numerics(onnx: Writer, x: of.Value) -> Any:
    wide = x if x.dtype == "float64" else onnx.Cast(x, to=of.as_dtype("float32"))
    is_bad = onnx.Cast(onnx.Or(onnx.IsNaN(wide), onnx.IsInf(wide)), to=of.as_dtype("int64"))
    onnx.require(onnx.Equal(onnx.ReduceSum(is_bad, keepdims=0), 0))
    return x
