"""The array object of the array API, in a form that TensorFlow takes for a tensor."""

from __future__ import annotations

import functools
from typing import Any

import tensorflow as tf

from opforge.array_api.array import Array, Size, unwrapped
from opforge.array_api.axes import known


class _Shape(tuple[Size, ...]):
    """A tuple, as the standard wants, with the attributes that TensorFlow's functions read."""

    def __getattr__(self, name: str) -> Any:
        return getattr(tf.TensorShape(known(self)), name)


class _Spec(tf.TensorSpec):
    """TensorFlow's own spec hands a tf.function the Array itself, which it cannot run on."""

    def cast(self, value: Any, casting_context: Any) -> Any:
        return super().cast(unwrapped(value), casting_context)


class _Advice(tf.Graph):
    def __repr__(self) -> str:
        return "an array API kernel: pass tf.identity(x) instead"


@functools.cache
def _stand_in_op() -> Any:
    """The `op` of an eager Array.

    A function with an input_signature does not ask for our spec, and so rejects the Array. Its
    error names `op.graph`, and TensorFlow crashes the process if that is not a real op's.
    """
    with _Advice().as_default():
        return tf.no_op()


class TensorFlowArray(Array, tf.Tensor):
    """TensorFlow's functions take it for the tensor inside."""

    _shape_type = _Shape

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return tf.convert_to_tensor(self.raw, dtype, name=name)

    def __tf_tracing_type__(self, context: Any) -> Any:
        return _Spec(self.raw.shape, self.raw.dtype)

    @property
    def op(self) -> Any:
        return self.raw.op if tf.is_symbolic_tensor(self.raw) else _stand_in_op()

    def get_shape(self) -> Any:
        return self.raw.shape

    def __getattr__(self, name: str) -> Any:
        if name in ("raw", "_compute"):  # as in a copy that is being made
            raise AttributeError(name)
        return getattr(self.raw, name)
