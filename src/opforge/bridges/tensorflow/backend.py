"""The primitives of the array API, as TensorFlow's ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from opforge.array_api import Backend
from opforge.bridges.tensorflow import primitives
from opforge.bridges.tensorflow.array import TensorFlowArray
from opforge.bridges.tensorflow.tensors import TYPES
from opforge.data import dtypes
from opforge.data.dtypes import DType
from opforge.errors import ValidationError

_DTYPES = {native: dtype for dtype, native in TYPES.items()}
_FAR = 2**62


class TensorFlowBackend(Backend):
    title = "TensorFlow's tensors"
    array_type = TensorFlowArray
    functions = primitives.ELEMENTWISE

    def native_dtype(self, dtype: DType) -> Any:
        if dtype not in TYPES:
            raise ValidationError(f"TensorFlow has no tensors of type {dtype}")
        return TYPES[dtype]

    def as_dtype(self, native: Any) -> DType:
        if isinstance(native, tf.DType):
            return _DTYPES.get(native) or dtypes.as_dtype(native.base_dtype.name)
        return dtypes.as_dtype(native)

    def adopt(self, value: Any) -> Any:
        return tf.convert_to_tensor(value) if tf.is_tensor(value) else None

    def constant(self, data: NDArray[Any], dtype: DType) -> Any:
        # TensorFlow caches the tensors of Python's numbers, among which 0.0 equals -0.0.
        is_cached = dtype.kind == "float" and data.ndim == 0 and data != 0
        return tf.constant(float(data) if is_cached else data, self.native_dtype(dtype))

    def dtype_of(self, x: Any) -> DType:
        return self.as_dtype(x.dtype)

    def dims_of(self, x: Any) -> tuple[int | None, ...] | None:
        return None if x.shape.rank is None else tuple(x.shape)

    def device_of(self, x: Any) -> Any:
        return x.device

    def data_of(self, x: Any) -> NDArray[Any] | None:
        data = tf.get_static_value(x)
        return None if data is None else np.asarray(data)

    def measure(self, x: Any, axis: int) -> Any:
        return tf.shape(x, tf.int64)[axis]

    def with_dims(self, x: Any, dims: tuple[int | None, ...]) -> Any:
        x.set_shape(dims)
        return x

    def cast(self, x: Any, dtype: DType) -> Any:
        return tf.raw_ops.Cast(x=x, DstT=self.native_dtype(dtype))

    def count_up(self, stop: Any) -> Any:
        return tf.range(stop, dtype=tf.int64)

    def reduce(self, name: str, x: Any, axes: Sequence[int], keepdims: bool) -> Any:
        return primitives.reduce(name, x, axes, keepdims)

    def accumulate(self, name: str, x: Any, axis: int) -> Any:
        return (tf.math.cumsum if name == "sum" else primitives.cumulative_product)(x, axis)

    def locate(self, name: str, x: Any, axis: int) -> Any:
        return (tf.argmax if name == "argmax" else tf.argmin)(x, axis)

    def coordinates(self, x: Any) -> Any:
        return tf.where(x)

    def reshape(self, x: Any, sizes: Sequence[Any]) -> Any:
        return tf.reshape(x, _vector(sizes))

    def broadcast_to(self, x: Any, sizes: Sequence[Any]) -> Any:
        return tf.broadcast_to(x, _vector(sizes))

    def tile(self, x: Any, counts: Sequence[Any]) -> Any:
        if x.dtype == tf.uint16:  # for which it has no kernel
            return tf.cast(self.tile(tf.cast(x, tf.int32), counts), tf.uint16)
        return tf.tile(x, _vector(counts))

    def expand_dims(self, x: Any, axis: int) -> Any:
        return tf.expand_dims(x, axis)

    def squeeze(self, x: Any, axes: Sequence[int]) -> Any:
        return tf.squeeze(x, axes)

    def permute_dims(self, x: Any, axes: Sequence[int]) -> Any:
        return tf.transpose(x, axes)

    def concat(self, parts: Sequence[Any], axis: int) -> Any:
        return tf.concat(parts, axis)

    def stack(self, parts: Sequence[Any], axis: int) -> Any:
        return tf.stack(parts, axis)

    def subscript(self, x: Any, key: tuple[Any, ...]) -> Any:
        return x[tuple(map(_within_int64, key))]

    def take(self, x: Any, indices: Any, axis: int) -> Any:
        return tf.raw_ops.GatherV2(params=x, indices=indices, axis=axis)

    def matmul(self, x: Any, y: Any) -> Any:
        return tf.matmul(x, y)


def _vector(sizes: Sequence[Any]) -> Any:
    return tf.convert_to_tensor(list(sizes), tf.int64)


def _within_int64(part: Any) -> Any:
    """Of an index. Python lets the bounds of a slice be as large as they like."""
    if isinstance(part, slice):
        return slice(*map(_within_int64, (part.start, part.stop, part.step)))
    return max(-_FAR, min(part, _FAR)) if isinstance(part, int) else part
