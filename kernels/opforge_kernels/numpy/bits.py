"""Kernels for the bits of numbers."""

from typing import Any

import numpy as np

import opforge as of
from opforge_kernels.numpy.pointwise import BASELINE, Array, binary, unary
from opforge_ops import bits

bits.BitwiseAnd.kernel(binary(np.bitwise_and), priority=BASELINE)
bits.BitwiseOr.kernel(binary(np.bitwise_or), priority=BASELINE)
bits.BitwiseXor.kernel(binary(np.bitwise_xor), priority=BASELINE)
bits.Invert.kernel(unary(np.invert), priority=BASELINE)


@bits.LeftShift.kernel(priority=BASELINE)
def left_shift(x: Array, y: Array) -> Any:
    return x << _within_word(y)


@bits.RightShift.kernel(priority=BASELINE)
def right_shift(x: Array, y: Array) -> Any:
    return x >> _within_word(y)


def _within_word(count: Array) -> Any:
    return np.minimum(np.maximum(count, 0), 8 * count.itemsize - 1)


@bits.Bitcast.kernel(priority=BASELINE)
def bitcast(x: Array, *, type: of.DType) -> Array:
    pieces = x.itemsize // type.numpy.itemsize
    shape = x.shape[:-1] if pieces == 0 else x.shape if pieces == 1 else (*x.shape, pieces)
    return x.ravel().view(type.numpy).reshape(shape)
