"""The bits of numbers. Negative integers are in two's complement."""

import opforge as of
from opforge_ops.library import INTEGERS, NUMBERS, declare
from opforge_ops.pointwise import binary, unary


def _on_bits(op: of.Op) -> of.Op:
    return binary(op, INTEGERS).not_differentiable().saves()


BitwiseAnd = (
    _on_bits(declare("BitwiseAnd"))
    .commutative()
    .doc("""The bits that are set in both `x` and `y`.

    >>> of.ops.bitwise_and([0b110, -1], 0b011)
    Tensor([2, 3], dtype=int32)
    """)
)

BitwiseOr = (
    _on_bits(declare("BitwiseOr"))
    .commutative()
    .doc("""The bits that are set in `x` or `y`.

    >>> of.ops.bitwise_or([0b110, 0], 0b011)
    Tensor([7, 3], dtype=int32)
    """)
)

BitwiseXor = (
    _on_bits(declare("BitwiseXor"))
    .commutative()
    .doc("""The bits in which `x` and `y` differ.

    >>> of.ops.bitwise_xor([0b110, 0b011], 0b011)
    Tensor([5, 0], dtype=int32)
    """)
)

Invert = (
    unary(declare("Invert"), INTEGERS)
    .not_differentiable()
    .saves()
    .doc("""Flips every bit of `x`.

    >>> of.ops.invert(np.uint8([0, 15]))
    array([255, 240], dtype=uint8)
    """)
)

LeftShift = _on_bits(declare("LeftShift")).doc("""Computes `x << y`.

    A negative `y` counts as 0, and one beyond the dtype's last bit as that bit.

    >>> of.ops.left_shift(np.uint8(3), [1, 7, 8])
    array([  6, 128, 128], dtype=uint8)
    """)

RightShift = _on_bits(declare("RightShift")).doc("""Computes `x >> y`, which keeps the sign.

    A negative `y` counts as 0, and one beyond the dtype's last bit as that bit.

    >>> of.ops.right_shift([9, -9], 1)
    Tensor([ 4, -5], dtype=int32)
    """)


def _bitcast_shape(input: of.Shape, *, T: of.DType, type: of.DType) -> of.Shape:
    old, new = T.numpy.itemsize, type.numpy.itemsize
    if old >= new:
        return input if old == new else input + of.Shape([old // new])
    if input.rank == 0 or input[-1] not in (None, new // old):
        raise ValueError(
            f"it takes {new // old} of {T} to make one {type}, so the last axis must have that "
            f"size, but the input has shape {input}"
        )
    return input[:-1]


Bitcast = (
    declare("Bitcast")
    .attr(f"T: {{{NUMBERS}}}")
    .attr(f"type: {{{NUMBERS}}}")
    .input("input: T")
    .output("output: type")
    .shape_fn(_bitcast_shape)
    .not_differentiable()
    .saves()
    # Only doubles, since `check_op` expects a narrower dtype to give the same result as they do.
    .sample([[1, -2], [3, 4]], T="float64", type="int64")
    .sample(1.5, T="float64", type="uint8")
    .sample([[1, -2], [3, 4]], T="float64", type="complex128")
    .sample([[], []], T="float64", type="int16")
    .doc("""Reads the bytes of `input` as another dtype, in the machine's byte order.

    A narrower `type` adds a last axis for the pieces of each element. A wider one removes it.

    >>> hex(of.ops.bitcast(np.float32(1), "uint32"))
    '0x3f800000'
    """)
)
