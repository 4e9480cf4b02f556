"""The bits of integers."""

from typing import Any

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops.library import ops
from opforge_ops.onnx.exporters.operands import cast, number, widely

exporter(ops.bitwise_and)(lambda onnx, x, y: onnx.BitwiseAnd(x, y))
exporter(ops.bitwise_or)(lambda onnx, x, y: onnx.BitwiseOr(x, y))
exporter(ops.bitwise_xor)(lambda onnx, x, y: onnx.BitwiseXor(x, y))
exporter(ops.invert)(lambda onnx, x: onnx.BitwiseNot(x))


@exporter(ops.left_shift)
def left_shift(onnx: Writer, x: of.Value, y: of.Value) -> Any:
    return _shifted(onnx, x, y, "LEFT")


@exporter(ops.right_shift)
def right_shift(onnx: Writer, x: of.Value, y: of.Value) -> Any:
    if x.dtype.limits.min == 0:
        return _shifted(onnx, x, y, "RIGHT")
    # A negative number is inverted before and after, so that ones come in from the left.
    signs = onnx.Neg(onnx.Cast(onnx.Less(x, number(0, x.dtype)), to=of.as_dtype("int64")))
    signs = cast(onnx, signs, "int64", x.dtype)
    return onnx.BitwiseXor(_shifted(onnx, onnx.BitwiseXor(x, signs), y, "RIGHT"), signs)


def _shifted(onnx: Writer, x: Any, y: of.Value, direction: str) -> Any:
    """BitShift takes only unsigned integers, and casts between integers keep the low bits."""
    dtype = y.dtype
    count = widely(
        onnx, dtype, onnx.Clip, y, number(0, dtype), number(dtype.limits.bits - 1, dtype)
    )
    word = "uint64" if dtype.limits.bits == 64 else "uint32"
    operands = (cast(onnx, z, dtype, word) for z in (x, count))
    return cast(onnx, onnx.BitShift(*operands, direction=direction), word, dtype)


@exporter(ops.bitcast)
def bitcast(onnx: Writer, x: of.Value, *, type: of.DType) -> Any:
    """ONNX's BitCast is of a later opset."""
    are_integers = x.dtype.kind == type.kind == "int"
    if x.dtype != type and not (are_integers and x.dtype.limits.bits == type.limits.bits):
        raise NotImplementedError(f"reading {x.dtype} as {type}")
    return cast(onnx, x, x.dtype, type)
