"""The bridge to TensorFlow: eager calls run the kernel, and graphs call back to it."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import record

from opforge import arrays, dtypes
from opforge.arrays import Array
from opforge.autodiff.rules import differentiable_inputs
from opforge.binding.binder import Dims
from opforge.bridges import derivatives
from opforge.bridges.bound import BoundCall
from opforge.bridges.bridge import Bridge
from opforge.bridges.frameworks import TENSORFLOW
from opforge.dtypes import DType
from opforge.errors import ValidationError
from opforge.registry import is_standard
from opforge.runtime.call import Call, Outcome
from opforge.runtime.frontends import constant_value, dtype_of, frontend_of

_TENSORFLOW_TYPES = {
    dtype: getattr(tf, dtype.name)
    for dtype in dtypes.ALL
    if dtype.kind not in ("quantized", "opaque") and hasattr(tf, dtype.name)
}


class _TensorFlowBridge(Bridge):
    title, frontend = "TensorFlow's tensors", TENSORFLOW

    def run(self, call: Call) -> Outcome:
        inputs = [_read(x) if frontend_of(x) is TENSORFLOW else x for x in call.inputs]
        return super().run(call._replace(inputs=inputs))

    def launch(self, call: BoundCall, inputs: list[Any]) -> Sequence[Any]:
        flows = zip(inputs, differentiable_inputs(call.binding), strict=True)
        needs = [flow and not isinstance(x, np.ndarray) for x, flow in flows]
        tensors = list(map(_as_tensor, inputs))
        return _differentiable(call, tensors, needs) if any(needs) else _compute(call, tensors)

    def check_type(self, dtype: DType) -> None:
        if dtype not in _TENSORFLOW_TYPES:
            raise ValidationError(f"TensorFlow cannot hand a Python kernel {dtype} tensors")

    def dtype_of(self, tensor: Any) -> DType:
        return dtypes.as_dtype(tf.as_dtype(tensor.dtype).name)

    def dims_of(self, tensor: Any) -> Dims:
        shape = tf.TensorShape(tensor.shape)
        return None if shape.rank is None else tuple(shape)

    def constant_value(self, tensor: Any) -> Array | None:
        value = tf.get_static_value(tensor) if isinstance(tensor, tf.Tensor) else None
        return None if value is None else arrays.read_only(_to_array(value, self.dtype_of(tensor)))

    def plain_value(self, value: Any) -> Any:
        if isinstance(value, tf.TensorShape):
            return None if value.rank is None else value.as_list()
        return dtypes.as_dtype(value.name) if isinstance(value, tf.DType) else value


def _read(value: Any) -> Any:
    """A variable as the tensor that it holds now."""
    return value if isinstance(value, tf.Tensor) else tf.convert_to_tensor(value)


def _to_array(value: Any, dtype: DType) -> Array:
    return np.asarray(value, dtype.numpy)


def _as_tensor(value: Any) -> Any:
    if value is None or isinstance(value, tf.Tensor):
        return value
    return tf.constant(constant_value(value), _TENSORFLOW_TYPES[dtype_of(value)])


def _compute(call: BoundCall, tensors: Sequence[Any]) -> list[Any]:
    binding = call.binding
    types = [_TENSORFLOW_TYPES[dtype] for dtype in binding.output_types]

    def kernel(*values: Any) -> list[Array]:
        return call.compute(list(map(_to_array, values, binding.input_types)))

    if tf.executing_eagerly():
        return list(map(tf.constant, kernel(*tensors), types))
    shapes = call.output_shapes(list(map(BRIDGE.dims_of, tensors)))
    call.require_kernel()
    outputs = tf.numpy_function(kernel, tensors, types, stateful=call.has_effects)
    return [tf.ensure_shape(outputs[i], shape.dims) for i, shape in enumerate(shapes)]


def _differentiable(call: BoundCall, tensors: Sequence[Any], needs: Sequence[bool]) -> list[Any]:
    """The outputs, with their gradient made known to the tapes and to any graph.

    `tf.custom_gradient` would do for first derivatives. But in a graph it gives forward mode
    zeros, and it fails once TensorFlow copies the graph to differentiate it again.
    """

    def backward(*gradients: Any) -> list[Any]:
        if not is_recorded:
            derivatives.require_forward_mode(call)
        # A second derivative needs outputs that the tapes know. Forward mode asks before they do,
        # and so has the call made again.
        known = outputs if is_recorded or call.has_effects else call.repeat(tensors)
        return _gradients(call, tensors, known, gradients, needs)

    if tf.executing_eagerly():
        outputs = _compute(call, tensors)
    else:
        with record.stop_recording():
            outputs = _with_graph_gradient(call, tensors, _compute(call, tensors), needs)
    is_recorded = False
    record.record_operation(call.op.name, outputs, tensors, backward)
    is_recorded = True
    return list(outputs)


def _with_graph_gradient(
    call: BoundCall, tensors: Sequence[Any], outputs: Sequence[Any], needs: Sequence[bool]
) -> list[Any]:
    """The outputs, passed through a node that sees the inputs too, and has the op's gradient."""
    name, count = f"Opforge-{uuid.uuid4().hex}", len(outputs)

    @tf.RegisterGradient(name)
    def gradient(node: Any, *gradients: Any) -> list[Any]:
        found = _gradients(
            call, node.inputs[count:], node.outputs[:count], gradients[:count], needs
        )
        return [None] * count + found

    with tf.compat.v1.get_default_graph().gradient_override_map({"IdentityN": name}):
        return list(tf.identity_n([*outputs, *tensors])[:count])


def _gradients(
    call: BoundCall,
    tensors: Sequence[Any],
    outputs: Sequence[Any],
    gradients: Sequence[Any],
    needs: Sequence[bool],
) -> list[Any]:
    dense = [
        tf.zeros_like(y) if dy is None else tf.convert_to_tensor(dy)
        for y, dy in zip(outputs, gradients, strict=True)
    ]
    if _may_lose_terms(call, tensors):
        found = derivatives.guarded_gradients(call, tensors, outputs, dense, needs)
    else:
        found = call.gradients(tensors, outputs, dense, needs)
    return list(map(_as_tensor, found))


def _may_lose_terms(call: BoundCall, tensors: Sequence[Any]) -> bool:
    """NumPy can read an eager tensor, and a tape that follows the rule then sees a constant."""
    return bool(
        record.could_possibly_record()
        and call.op.gradient_rule
        and not is_standard(call.op)
        and not all(map(tf.is_symbolic_tensor, tensors))
    )


BRIDGE = _TensorFlowBridge()
