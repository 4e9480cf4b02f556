"""TensorFlow's own ops, for a graph that learns a size or an axis only when it runs.

Gradients need these wherever the batch size is None. The array API has no way to say them.
"""

import importlib
import inspect
from typing import Any

import opforge as of
from opforge_kernels.numpy.pointwise import BASELINE, Kernel, dtypes
from opforge_ops import library

_NAMES = (
    "BroadcastGradientArgs BroadcastTo ConcatV2 EnsureShape ExpandDims Fill Pad Range Reshape "
    "Shape Size Slice Split SplitV StridedSlice StridedSliceGrad Sum Tile Transpose"
)
_INDICES = ["int32", "int64"]
_TYPES = [*dtypes(library.FLOATS, library.COMPLEX), *_INDICES]


def _namesake(op: of.Op) -> Kernel:
    def kernel(*inputs: Any, **attrs: Any) -> Any:
        function = getattr(importlib.import_module("tensorflow").raw_ops, op.name)
        taken = inspect.signature(function).parameters
        given = dict(zip(taken, inputs, strict=False))
        for name in attrs.keys() & taken:
            given[name] = attrs[name].dims if isinstance(attrs[name], of.Shape) else attrs[name]
        return function(**given)

    kernel.__name__ = f"tensorflows_{op.name}"
    return kernel


def tensorflows_sum(x: Any, axes: Any, *, keep_dims: bool) -> Any:
    tf = importlib.import_module("tensorflow")
    wide = tf.cast(x, tf.float32) if x.dtype.size == 2 else x  # as the other kernels add
    return tf.cast(tf.raw_ops.Sum(input=wide, axis=axes, keep_dims=keep_dims), x.dtype)


def tensorflows_broadcast_to(x: Any, shape: Any) -> Any:
    tf = importlib.import_module("tensorflow")
    # Without this check, XLA would tile an axis whose size divides the one that is wanted.
    shape = tf.convert_to_tensor(shape)
    with tf.control_dependencies([tf.broadcast_dynamic_shape(tf.shape(x, shape.dtype), shape)]):
        return tf.broadcast_to(x, shape)


_AMENDED: dict[str, Kernel] = {"Sum": tensorflows_sum, "BroadcastTo": tensorflows_broadcast_to}


def _register(op: of.Op) -> None:
    name, types = ("Tidx", _INDICES) if op.name == "Range" else ("T", _TYPES)
    allowed = op.op_def.attr(name).allowed
    where = {name: [dtype for dtype in types if allowed is None or dtype in allowed]}
    kernel = _AMENDED.get(op.name) or _namesake(op)
    op.kernel(kernel, library="tensorflow", label="dynamic", priority=BASELINE, where=where)


for _name in _NAMES.split():
    _register(library.registry.get(_name))
