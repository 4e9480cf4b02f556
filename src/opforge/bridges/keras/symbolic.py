"""The handler of KerasTensors: it adds the call to a functional model, as `keras.ops` does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import keras

from opforge.binding.binder import Binding, Dims
from opforge.binding.inference import InputType
from opforge.bridges.handler import FrameworkHandler, unknown_shape
from opforge.core import handlers
from opforge.core.call import BoundCall, Call
from opforge.core.calling import Variant
from opforge.core.handlers import Blank, is_data, outlined
from opforge.data.dtypes import DType, as_dtype
from opforge.defs.dicts import value_from_dict, value_to_dict
from opforge.defs.naming import function_name, parameter_name
from opforge.errors import ValidationError
from opforge.releases import require_supported


class OpCall(keras.Operation):
    """A node of a functional model, which is called with the op's inputs."""

    def __init__(self, function: Any, attrs: Mapping[str, Any], name: str) -> None:
        super().__init__(name=name)
        self.function, self.attrs = function, attrs

    def call(self, *inputs: Any) -> Any:
        return self.function(*inputs, **{parameter_name(k): x for k, x in self.attrs.items()})

    def compute_output_spec(self, *inputs: Any) -> Any:
        op = self.function.op if isinstance(self.function, Variant) else self.function
        layout = op.op_def.input_layout(inputs)
        return HANDLER.infer(Call(op, layout.spread(inputs), layout.lengths, self.attrs))

    def get_config(self) -> dict[str, Any]:
        function = keras.saving.serialize_keras_object(self.function)
        attrs = {name: value_to_dict(value) for name, value in self.attrs.items()}
        return {"function": function, "attrs": attrs, "name": self.name}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> OpCall:
        function = keras.saving.deserialize_keras_object(config["function"])
        attrs = {name: value_from_dict(value) for name, value in config["attrs"].items()}
        return cls(function, attrs, config["name"])


class _SymbolicHandler(FrameworkHandler):
    precedence = 7
    title = "KerasTensors"

    def launch(self, call: BoundCall, inputs: list[Any]) -> Sequence[Any]:
        require_supported("keras")
        op, binding = call.op, call.binding
        if not binding.visible.count:
            raise ValidationError(
                "a functional model drops a call that has no outputs. Use a layer"
            )
        prefix = f"opforge.{function_name(op.name)}".replace(".", "_")
        name = call.name or f"{prefix}_{keras.backend.get_uid(prefix)}"
        node = OpCall(op.using(call.label), _telling_attrs(binding, inputs), name)
        outputs = binding.visible.unpack(node(*binding.inputs.group(inputs)))
        return outputs + [None] * (binding.outputs.count - len(outputs))  # nothing reads residuals

    def infer(self, call: Call) -> Any:
        """The KerasTensors that describe the outputs."""
        bound = self._with_constants(self.bind(call), call.inputs)
        binding = bound.binding
        shapes = bound.output_shapes([handlers.shape_of(x).dims for x in call.inputs])
        outputs = []
        for position, shape in enumerate(shapes[: binding.visible.count]):
            if shape.rank is None:
                raise unknown_shape(bound, position, shape, "a KerasTensor needs a rank")
            outputs.append(keras.KerasTensor(shape.dims, binding.output_types[position].name))
        return binding.visible.pack(outputs)

    def foresee(self, call: BoundCall, inputs: Sequence[Any]) -> NoReturn:
        raise ValidationError("no kernel runs on a KerasTensor. Explain a call on real tensors")

    def type_of(self, value: Any) -> InputType:
        is_welcome = isinstance(value, keras.Variable) or keras.ops.is_tensor(value)
        return self.dtype_of(value) if is_welcome and not is_data(value) else super().type_of(value)

    def dtype_of(self, value: Any) -> DType:
        return as_dtype(keras.backend.standardize_dtype(value.dtype))

    def dims_of(self, value: Any) -> Dims:
        return tuple(value.shape)

    def blank(self, value: Any) -> Blank:
        return lambda change: keras.ops.zeros(outlined(value.shape, change), value.dtype)


def _telling_attrs(binding: Binding, inputs: Sequence[Any]) -> dict[str, Any]:
    """Without defaults, or what the tensors imply: a layer may give another dtype than it said."""
    pairs = zip(binding.inputs.slots, inputs, strict=True)
    implied = {name for (_, arg), x in pairs if not is_data(x) for name in arg.attr_names}
    return {
        name: value
        for name, value in binding.attrs.items()
        if not (name in implied or value is None or binding.op_def.attr(name).is_default(value))
    }


HANDLER = _SymbolicHandler()
