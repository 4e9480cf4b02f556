"""Kernels for the bits of integers."""

from opforge_kernels.array_api.base import ARRAY_API, Array, Namespace, binary, unary
from opforge_ops import bits

bits.BitwiseAnd.kernel(binary("bitwise_and"), **ARRAY_API)
bits.BitwiseOr.kernel(binary("bitwise_or"), **ARRAY_API)
bits.BitwiseXor.kernel(binary("bitwise_xor"), **ARRAY_API)
bits.Invert.kernel(unary("bitwise_invert"), **ARRAY_API)


@bits.LeftShift.kernel(**ARRAY_API)
def left_shift(x: Array, y: Array, *, xp: Namespace) -> Array:
    return xp.bitwise_left_shift(x, _within_word(xp, y))


@bits.RightShift.kernel(**ARRAY_API)
def right_shift(x: Array, y: Array, *, xp: Namespace) -> Array:
    return xp.bitwise_right_shift(x, _within_word(xp, y))


def _within_word(xp: Namespace, count: Array) -> Array:
    return xp.clip(count, 0, xp.iinfo(count.dtype).bits - 1)
