"""TensorFlow's tensors and types, to and from opforge's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from opforge.binding.binder import Dims
from opforge.core.call import BoundCall
from opforge.core.handlers import constant_value, dtype_of
from opforge.data import dtypes
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.libraries import CPU, Library
from opforge.releases import require_supported

require_supported("tensorflow")

TYPES = {
    dtype: getattr(tf, dtype.name)
    for dtype in dtypes.ALL
    if dtype.kind not in ("quantized", "opaque") and hasattr(tf, dtype.name)
}


def dims_of(tensor: Any) -> Dims:
    shape = tf.TensorShape(tensor.shape)
    return None if shape.rank is None else tuple(shape)


def to_array(value: Any, dtype: DType) -> Array:
    return np.asarray(value, dtype.numpy)


def as_tensor(value: Any) -> Any:
    if value is None or isinstance(value, tf.Tensor):
        return value
    return tf.constant(constant_value(value), TYPES[dtype_of(value)])


def output_types(call: BoundCall) -> list[Any]:
    return [TYPES[dtype] for dtype in call.binding.output_types]


def run_kernel(call: BoundCall, values: Sequence[Any], caller: Library) -> list[Array]:
    return call.compute(list(map(to_array, values, call.binding.input_types)), CPU, caller)
