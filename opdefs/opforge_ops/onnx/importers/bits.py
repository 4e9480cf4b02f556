"""The bits of numbers."""

from typing import Any

import opforge as of
from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.precision import cast

importer("BitwiseAnd")(lambda a, b: ops.bitwise_and(a, b))
importer("BitwiseOr")(lambda a, b: ops.bitwise_or(a, b))
importer("BitwiseXor")(lambda a, b: ops.bitwise_xor(a, b))
importer("BitwiseNot")(lambda x: ops.invert(x))


@importer("BitShift")
def bit_shift(x: Any, count: Any, *, direction: str) -> Any:
    """A count outside the word shifts every bit out. The standard ops would stop one bit short."""
    if direction not in ("LEFT", "RIGHT"):
        raise ValueError(f"direction is {direction!r}, but must be 'LEFT' or 'RIGHT'")
    shift, last = (
        ops.left_shift if direction == "LEFT" else ops.right_shift,
        x.dtype.limits.bits - 1,
    )
    is_inside = (count >= 0) & (count <= last)
    if shift is ops.right_shift and x.dtype.limits.min < 0:  # which leaves copies of the sign
        return shift(x, ops.select_v2(is_inside, count, last))
    return ops.select_v2(is_inside, shift(x, count), 0)


@importer("BitCast")
def bit_cast(x: Any, *, to: of.DType) -> Any:
    if x.dtype.numpy.itemsize != to.numpy.itemsize:
        raise ValueError(f"{x.dtype} and {to} differ in width")
    source = cast(x, "uint8") if x.dtype == "bool" else x
    return cast(ops.bitcast(source, "uint8" if to == "bool" else to), to)
