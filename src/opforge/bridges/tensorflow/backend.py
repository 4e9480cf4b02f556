"""The primitives of the array API, as TensorFlow's ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from opforge.array_api import Array, Backend
from opforge.bridges.tensorflow.tensors import TYPES
from opforge.data import dtypes
from opforge.data.dtypes import DType
from opforge.errors import ValidationError

_DTYPES = {native: dtype for dtype, native in TYPES.items()}
_SIGNED = {2: tf.int16, 4: tf.int32, 8: tf.int64}


class TensorFlowArray(Array, tf.Tensor):
    """TensorFlow's functions take it for the tensor inside."""

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return tf.convert_to_tensor(self.raw, dtype, name=name)

    def get_shape(self) -> Any:
        return self.raw.shape

    def __getattr__(self, name: str) -> Any:
        if name == "_compute":
            raise AttributeError(name)
        return getattr(self.raw, name)


def bits_of(x: Any) -> Any:
    """The bits of floats, as signed integers."""
    return tf.bitcast(tf.stop_gradient(x), _SIGNED[x.dtype.size])


def _two(op: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """The raw op, which in an eager call skips much of Python."""
    return lambda x, y: op(x=x, y=y)


_SAME_NAME = (
    *("abs", "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "ceil", "conj", "cos"),
    *("cosh", "exp", "expm1", "floor", "imag", "log", "log1p", "logical_and", "logical_not"),
    *("logical_or", "maximum", "minimum", "negative", "nextafter", "real", "reciprocal", "round"),
    *("sin", "sinh", "sqrt", "square", "tan", "tanh"),
    *("greater", "greater_equal", "less", "less_equal"),
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(tf.math, name) for name in _SAME_NAME},
    "add": _two(tf.raw_ops.AddV2),
    "bitwise_and": tf.bitwise.bitwise_and,
    "bitwise_left_shift": tf.bitwise.left_shift,
    "bitwise_or": tf.bitwise.bitwise_or,
    "bitwise_right_shift": tf.bitwise.right_shift,
    "bitwise_xor": tf.bitwise.bitwise_xor,
    "complex": tf.complex,
    "divide": _two(tf.raw_ops.RealDiv),
    "equal": _two(tf.raw_ops.Equal),
    "floor_divide": _two(tf.raw_ops.FloorDiv),
    "isfinite": tf.math.is_finite,
    "isnan": tf.math.is_nan,
    "multiply": _two(tf.raw_ops.Mul),
    "not_equal": _two(tf.raw_ops.NotEqual),
    "ones_like": tf.ones_like,
    "pow": _two(tf.raw_ops.Pow),
    "remainder": _two(tf.raw_ops.FloorMod),
    "sign": tf.math.sign,
    "signbit": lambda x: bits_of(x) < 0,
    "stop_gradient": tf.stop_gradient,
    "subtract": _two(tf.raw_ops.Sub),
    "where": tf.where,
    "zeros_like": tf.zeros_like,
}
_REDUCTIONS = {
    name: getattr(tf.raw_ops, name.title())
    for name in ("sum", "prod", "mean", "max", "min", "all", "any")
}


class TensorFlowBackend(Backend):
    title = "TensorFlow's tensors"
    array_type = TensorFlowArray
    functions = _FUNCTIONS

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
        return tf.constant(data, self.native_dtype(dtype))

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
        return _REDUCTIONS[name](input=x, axis=axes, keep_dims=keepdims)

    def accumulate(self, name: str, x: Any, axis: int) -> Any:
        return (tf.math.cumsum if name == "sum" else tf.math.cumprod)(x, axis)

    def locate(self, name: str, x: Any, axis: int) -> Any:
        return (tf.argmax if name == "argmax" else tf.argmin)(x, axis)

    def coordinates(self, x: Any) -> Any:
        return tf.where(x)

    def reshape(self, x: Any, sizes: Sequence[Any]) -> Any:
        return tf.reshape(x, _vector(sizes))

    def broadcast_to(self, x: Any, sizes: Sequence[Any]) -> Any:
        return tf.broadcast_to(x, _vector(sizes))

    def tile(self, x: Any, counts: Sequence[Any]) -> Any:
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
        return x[key]

    def take(self, x: Any, indices: Any, axis: int) -> Any:
        return tf.raw_ops.GatherV2(params=x, indices=indices, axis=axis)

    def matmul(self, x: Any, y: Any) -> Any:
        return tf.matmul(x, y)


def _vector(sizes: Sequence[Any]) -> Any:
    """Several of TensorFlow's gradients take sizes to be int32, so they are where they can be."""
    if all(isinstance(size, int) for size in sizes):
        return tf.constant(sizes, tf.int32 if max(sizes, default=0) < 2**31 else tf.int64)
    return tf.stack(sizes)
