"""The array API over TensorFlow's tensors, with the functions that only TensorFlow can compute."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from opforge.array_api import (
    FLOATING,
    INTEGRAL,
    REAL,
    REAL_FLOATING,
    Array,
    Namespace,
    binary,
    unary,
)
from opforge.array_api.promotion import is_unsigned
from opforge.bridges.tensorflow.backend import TensorFlowBackend
from opforge.bridges.tensorflow.primitives import bits_of
from opforge.errors import ValidationError
from opforge.support.messages import brief


class TensorFlowNamespace(Namespace):
    acos = unary("acos", FLOATING)
    acosh = unary("acosh", FLOATING)
    asin = unary("asin", FLOATING)
    asinh = unary("asinh", FLOATING)
    atan = unary("atan", FLOATING)
    atan2 = binary("atan2", REAL_FLOATING)
    atanh = unary("atanh", FLOATING)
    cosh = unary("cosh", FLOATING)
    expm1 = unary("expm1", FLOATING)
    nextafter = binary("nextafter", REAL_FLOATING)
    sinh = unary("sinh", FLOATING)
    tan = unary("tan", FLOATING)

    # The standard lacks these. PyTorch's namespace has them under the same names.
    complex = binary("complex", REAL_FLOATING)
    erf = unary("erf", REAL_FLOATING)
    erfc = unary("erfc", REAL_FLOATING)

    def bitwise_left_shift(self, x1: Any, x2: Any, /) -> Array:
        return self._shift("bitwise_left_shift", x1, x2)

    def bitwise_right_shift(self, x1: Any, x2: Any, /) -> Array:
        return self._shift("bitwise_right_shift", x1, x2)

    def argsort(
        self, x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True
    ) -> Array:
        keys = self.moveaxis(self._keys(self._within("argsort", REAL, x)), axis, -1)
        count = self.asarray(keys.shape[-1], dtype=tf.int32)
        # Of equal keys, top_k gives the earlier first.
        order = tf.math.top_k((keys if descending else ~keys).raw, count.raw).indices
        order.set_shape(keys.known_dims)
        return self.moveaxis(self.astype(order, tf.int64), -1, axis)

    def sort(
        self, x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True
    ) -> Array:
        array = self._within("sort", REAL, x)
        order = self.argsort(array, axis=axis, descending=descending)
        return self.take_along_axis(array, order, axis=axis)

    def searchsorted(self, x1: Any, x2: Any, /, *, side: str = "left", sorter: Any = None) -> Array:
        if side not in ("left", "right"):
            raise ValidationError(f"side is {brief(side)}, but must be 'left' or 'right'")
        edges, values = self._promoted("searchsorted", REAL, x1, x2)
        if edges.ndim != 1:
            raise ValidationError(f"xp.searchsorted searches a vector, not {edges}")
        edges = edges if sorter is None else self.take(edges, sorter)
        rows = [self.reshape(self._keys(x), (1, x.size)).raw for x in (edges, values)]
        places = tf.searchsorted(*rows, side=side, out_type=tf.int64)
        return self.reshape(places, values.shape)

    def _shift(self, name: str, x1: Any, x2: Any) -> Array:
        x, count = self._promoted(name, INTEGRAL, x1, x2)
        shifted, dtype = self._call(name, x, count), x.element_type
        keeps_sign = name == "bitwise_right_shift" and not is_unsigned(dtype)
        if keeps_sign or (isinstance(x2, int) and x2 < dtype.limits.bits):
            return shifted
        return self.where(count < dtype.limits.bits, shifted, 0)  # TensorFlow stops one bit short

    def _keys(self, x: Array) -> Array:
        """Signed integers in the order of `x`, with NaN last. TensorFlow's own order has no NaN."""
        if x.element_type.kind == "float":
            bits = self.wrap(bits_of(x.raw))
            greatest = self.iinfo(bits).max
            size = bits & greatest
            x = self.where(self.isnan(x), greatest, self.where(bits < 0, -size, size))
        if x.dtype == tf.uint64:
            return self.bitwise_xor(self.astype(x, tf.int64), int(tf.int64.min))
        return self.astype(x, tf.int64 if x.dtype in (tf.int64, tf.uint32) else tf.int32)


NAMESPACE = TensorFlowNamespace(TensorFlowBackend())
