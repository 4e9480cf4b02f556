"""The types that a model gives its values, found without loading it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

import onnx
from onnx import TypeProto, helper, shape_inference

from opforge.core.registry import Registry
from opforge.data.dtypes import DType
from opforge.data.shapes import UNKNOWN
from opforge.errors import FormatError, OpForgeError
from opforge.formats.onnx import definitions, tensors
from opforge.formats.onnx.folding import FoldingGraph, Folds
from opforge.formats.onnx.model import Body, Step
from opforge.formats.onnx.translation import Translation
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

    def __init__(self, body: Body, registry: Registry, outer: ValueTypes | None = None) -> None:
        self._body, self._registry, self._outer = body, registry, outer
        self._inferred: dict[str, TypeProto | None] = dict.fromkeys(body.captured if outer else ())

    def of(self, name: str) -> DType | str | None:
        """In words if it is no DType, and None if the file does not show it."""
        proto = self.proto_of(name)
        return None if proto is None else tensors.describe_type(proto)

    def proto_of(self, name: str) -> TypeProto | None:
        with suppress(FormatError, KeyError):
            for step in self._body.steps_for([name], self._inferred):
                self._inferred |= dict.fromkeys(step.outputs) | self._infer(step)
        return self._proto(name)

    def dtype_of(self, name: str) -> DType | None:
        found = self.of(name) if name in self._body.producers else None
        return found if isinstance(found, DType) else None

    def _proto(self, name: str) -> TypeProto | None:
        """Without its shape. As in loading, what a node makes counts for more than a note on it."""
        if self._outer and name not in self._body.producers:
            return self._outer.proto_of(name)
        if name in self._body.initializers:
            return helper.make_tensor_type_proto(self._body.initializers[name].data_type, None)
        for proto in self._inferred.get(name), self._body.types.get(name):
            if proto is not None and tensors.describe_type(proto):
                code = proto.tensor_type.elem_type
                return helper.make_tensor_type_proto(code, None) if code else proto
        return None

    def _infer(self, step: Step) -> dict[str, TypeProto]:
        inputs = {name: self._proto(name) for name in step.reads}
        if not step.domain and (schema := definitions.schema_of(step)):
            # The type of many a result, such as a Cast's or a Shape's, needs none of an input.
            given = {name: proto or TypeProto() for name, proto in inputs.items()}
            with suppress(*_REFUSALS):
                return dict(shape_inference.infer_node_outputs(schema, step.proto, given))
        elif None not in inputs.values():
            with suppress(OpForgeError):
                return self._translate(step, inputs)
        return {}

    def _translate(self, step: Step, types: Mapping[str, TypeProto]) -> dict[str, TypeProto]:
        translation = Translation(self._body, FoldingGraph(Folds(0)), self._registry)
        with translation.graph:
            for name, proto in types.items():
                translation.values[name] = placeholder(*tensors.read_type(proto))
            translation.add_step(step, step.outputs)
        values = {name: translation.values.get(name) for name in step.outputs}
        return {k: tensors.write_type(x.dtype, UNKNOWN) for k, x in values.items() if x is not None}


def shown_dtypes(body: Body) -> dict[str, DType]:
    """Those that are stored, and those that ONNX's ops require to be the same as a stored one."""
    found: dict[str, DType] = {}
    for name in (*body.types, *body.initializers):
        with suppress(FormatError):
            if name in body.initializers:
                found[name] = tensors.read_dtype(body.initializers[name].data_type)
            else:
                found[name] = tensors.read_type(body.types[name])[0]
    alike = defaultdict(list)
    for step in body.steps:
        for first, *others in _of_one_type(step):
            for name in others:
                alike[first].append(name)
                alike[name].append(first)
    pending = list(found)
    for known in pending:
        for name in alike[known]:
            if name not in found:
                found[name] = found[known]
                pending.append(name)
    return found


def _of_one_type(step: Step) -> Iterator[list[str]]:
    """The groups of a node's inputs and outputs that share a type parameter."""
    groups = defaultdict(list)
    if schema := definitions.schema_of(step):
        for names, formals in (step.inputs, schema.inputs), (step.outputs, schema.outputs):
            for position, name in enumerate(names if formals else ()):
                formal = formals[min(position, len(formals) - 1)]
                if name and formal.is_homogeneous:
                    groups[formal.type_str].append(name)
    yield from groups.values()
