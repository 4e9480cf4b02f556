"""Determinants and bands of matrices."""

from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops.library import ops
from opforge_ops.onnx.exporters.operands import choose, int64


@exporter(ops.matrix_determinant)
def determinant(onnx: Writer, x: of.Value) -> Any:
    return onnx.Det(x)


@exporter(ops.matrix_band_part)
def band_part(onnx: Writer, x: of.Value, num_lower: of.Value, num_upper: of.Value) -> Any:
    """Through a mask, since ONNX Runtime has Trilu for few dtypes."""

    def reach(count: of.Value, axis: int) -> Any:
        wide = int64(onnx, count)
        return onnx.Where(onnx.Less(wide, 0), onnx.Gather(sizes, axis), wide)

    sizes = onnx.Shape(x, start=-2)
    ones = onnx.ConstantOfShape(sizes, value=np.ones(1, np.float32))
    band = onnx.Trilu(onnx.Trilu(ones, onnx.Neg(reach(num_lower, 0))), reach(num_upper, 1), upper=0)
    zero = of.Tensor.zeros((), x.dtype).data
    return choose(onnx, x.dtype, onnx.Cast(band, to=of.as_dtype("bool")), x, zero)
