"""The types that a model gives its values, found without loading it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import onnx
from onnx import TypeProto, helper, shape_inference

from opforge.core.registry import Registry
from opforge.data.dtypes import DType
from opforge.data.shapes import UNKNOWN
from opforge.errors import FormatError, OpForgeError
from opforge.formats.onnx import importing, tensors
from opforge.formats.onnx.folding import FoldingGraph
from opforge.formats.onnx.model import Model, Step
from opforge.graph.building import placeholder

_REFUSALS = (
    OpForgeError,
    onnx.checker.ValidationError,
    onnx.defs.SchemaError,
    shape_inference.InferenceError,
    RuntimeError,
    ValueError,
)


class ValueTypes:
    """A file declares only some types. The others follow from the nodes that make the values.

    Those nodes may be the ones to be cut off, so one that is unknown or invalid is no error.
    """

    def __init__(self, model: Model, registry: Registry) -> None:
        self._model, self._registry = model, registry
        self._inferred: dict[str, TypeProto | None] = {}

    def of(self, name: str) -> DType | str | None:
        """In words if it is no DType, and None if the file does not show it."""
        with suppress(FormatError):
            for step in self._model.steps_for([name], self._inferred):
                self._inferred |= dict.fromkeys(step.outputs) | self._infer(step)
        proto = self._proto(name)
        return None if proto is None else tensors.describe_type(proto)

    def dtype_of(self, name: str) -> DType | None:
        found = self.of(name) if name in self._model.producers else None
        return found if isinstance(found, DType) else None

    def _proto(self, name: str) -> TypeProto | None:
        """Without its shape. As in loading, what a node makes counts for more than a note on it."""
        if name in self._model.initializers:
            return helper.make_tensor_type_proto(self._model.initializers[name].data_type, None)
        for proto in self._inferred.get(name), self._model.types.get(name):
            if proto is not None and tensors.describe_type(proto):
                code = proto.tensor_type.elem_type
                return helper.make_tensor_type_proto(code, None) if code else proto
        return None

    def _infer(self, step: Step) -> dict[str, TypeProto]:
        inputs = {name: self._proto(name) for name in step.inputs if name}
        if not step.domain:
            # The type of many a result, such as a Cast's or a Shape's, needs none of an input.
            given = {name: proto or TypeProto() for name, proto in inputs.items()}
            with suppress(*_REFUSALS):
                schema = onnx.defs.get_schema(step.op_type, self._model.opsets.get("", 1))
                return dict(shape_inference.infer_node_outputs(schema, step.proto, given))
        elif None not in inputs.values() and importing.is_known(step, self._registry):
            with suppress(OpForgeError):
                return self._translate(step, [inputs.get(name) for name in step.inputs])
        return {}

    def _translate(self, step: Step, types: Sequence[TypeProto | None]) -> dict[str, TypeProto]:
        with FoldingGraph(0):
            inputs = [None if x is None else placeholder(*tensors.read_type(x)) for x in types]
            outputs = importing.translate(step, inputs, self._model, self._registry, step.outputs)
        return {
            name: tensors.write_type(value.dtype, UNKNOWN)
            for name, value in zip(step.outputs, outputs, strict=False)
            if name
        }
