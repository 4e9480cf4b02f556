"""Arithmetic on 8-bit integers."""

from typing import Any

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops.library import ops


@exporter(ops.onnx.dynamic_quantize_linear)
def dynamic_quantize_linear(onnx: Writer, x: of.Value) -> Any:
    return onnx.DynamicQuantizeLinear(x, outputs=3)


@exporter(ops.onnx.mat_mul_integer)
def mat_mul_integer(
    onnx: Writer, a: of.Value, b: of.Value, a_zero_point: Any, b_zero_point: Any
) -> Any:
    return onnx.MatMulInteger(a, b, a_zero_point, b_zero_point)
