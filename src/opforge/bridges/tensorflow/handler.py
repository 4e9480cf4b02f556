"""Takes the calls on TensorFlow's tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from opforge.binding.binder import Dims
from opforge.bridges.handler import FrameworkHandler, tie_tickets
from opforge.bridges.routes import Route
from opforge.bridges.tensorflow import gradients, graphs, inlining, library, private, tensors
from opforge.core.call import BoundCall
from opforge.core.handlers import Blank, Prepared, is_data, outlined, repeat
from opforge.data import arrays, dtypes
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.errors import ValidationError


class _TensorFlowHandler(FrameworkHandler):
    title = "TensorFlow's tensors"

    def prepare(self, call: BoundCall, inputs: Sequence[Any]) -> Prepared:
        variables = [
            i for i, x in enumerate(inputs) if not (is_data(x) or isinstance(x, tf.Tensor))
        ]
        if not variables:
            return super().prepare(call, inputs)

        def on_current_values(*args: Any) -> Any:
            made, inputs = call.given(args)
            for position in variables:
                inputs[position] = tf.convert_to_tensor(inputs[position])
            return repeat(made, inputs)

        return on_current_values

    def launch(self, call: BoundCall, inputs: list[Any]) -> Sequence[Any]:
        flows = zip(inputs, call.binding.differentiable_inputs, strict=True)
        needs = [flow and not isinstance(x, np.ndarray) for x, flow in flows]
        inputs = list(map(tensors.as_tensor, inputs))
        if call.has_effects:
            _refuse_recomputation(call)
        if (route := self.route_of(call, inputs)).is_followed:
            return inlining.run(route, inputs)
        if not tf.executing_eagerly():
            return graphs.add_call(call, inputs, needs)
        outputs = _compute(Route.of(call, route.library, is_tracing=False), inputs)
        gradients.record(call, inputs, outputs, needs)
        return outputs

    def route_of(self, call: BoundCall, inputs: Sequence[Any]) -> Route:
        return inlining.route_of(call, inputs)

    def check_type(self, dtype: DType) -> None:
        library.on("cpu").native(dtype)

    def dtype_of(self, tensor: Any) -> DType:
        return library.on("cpu").dtype_of(tensor)

    def dims_of(self, tensor: Any) -> Dims:
        return tensors.dims_of(tensor)

    def blank(self, tensor: Any) -> Blank:
        dtype, dims = tensor.dtype, self.dims_of(tensor)
        if dims is not None and None not in dims:
            return lambda change: tf.zeros(outlined(dims, change), dtype)
        sizes = tf.shape(tensor, tf.int64)

        def make(change: int) -> Any:
            shape = tf.concat([sizes, [0]], 0) if change > 0 else sizes[:-1] if change else sizes
            zeros = tf.zeros(shape, dtype)
            zeros.set_shape(dims and outlined(dims, change))
            return zeros

        return make

    def constant_value(self, tensor: Any) -> Array | None:
        value = tf.get_static_value(tensor) if isinstance(tensor, tf.Tensor) else None
        if value is None:
            return None
        return arrays.read_only(tensors.to_array(value, self.dtype_of(tensor)))

    def plain_value(self, value: Any) -> Any:
        if isinstance(value, tf.TensorShape):
            return None if value.rank is None else value.as_list()
        return dtypes.as_dtype(value.name) if isinstance(value, tf.DType) else value


def _compute(route: Route, inputs: Sequence[Any]) -> list[Any]:
    call = route.call
    if not route.obstacle:
        with private.stop_recording():
            return route.run(inputs)
    results = tensors.run_kernel(call, inputs, route.caller)
    outputs = list(map(tf.constant, results, tensors.output_types(call)))
    tie_tickets(call, outputs, results)
    return outputs


def _refuse_recomputation(call: BoundCall) -> None:
    if call.binding.output_types and not call.op.parent and private.is_recomputing():
        raise ValidationError(
            "the op is stateful, so running it again for tf.recompute_grad could give a wrong "
            "gradient. Call it outside the recomputed function"
        )


HANDLER = _TensorFlowHandler()
