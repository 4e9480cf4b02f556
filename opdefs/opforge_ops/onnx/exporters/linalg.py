"""Matrix products."""

from functools import partial
from typing import Any

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops.library import ops
from opforge_ops.onnx.exporters.operands import rank, transposed, widely


def _flipped(onnx: Writer, x: of.Value, is_wanted: bool) -> Any:
    if not is_wanted:
        return x
    *batch, rows, columns = range(rank(x))
    return transposed(onnx, x, [*batch, columns, rows])


@exporter(ops.mat_mul)
def mat_mul(onnx: Writer, a: of.Value, b: of.Value, *, transpose_a: bool, transpose_b: bool) -> Any:
    left = transposed(onnx, a, [1, 0]) if transpose_a else a
    right = transposed(onnx, b, [1, 0]) if transpose_b else b
    return widely(onnx, a.dtype, onnx.MatMul, left, right)


@exporter(ops.batch_mat_mul)
@exporter(ops.batch_mat_mul_v2)
def batch_mat_mul(onnx: Writer, x: of.Value, y: of.Value, *, adj_x: bool, adj_y: bool) -> Any:
    return widely(onnx, x.dtype, onnx.MatMul, _flipped(onnx, x, adj_x), _flipped(onnx, y, adj_y))


@exporter(ops.einsum)
def einsum(onnx: Writer, operands: list[of.Value], *, equation: str) -> Any:
    letters = equation.partition("->")[2].replace(".", "")
    if len(set(letters)) < len(letters):
        raise NotImplementedError("a letter that the output has twice")
    return widely(onnx, operands[0].dtype, partial(onnx.Einsum, equation=equation), *operands)
