"""What the onnx package knows of a node: its schema, and how other nodes compute it.

A *definition* is a small model with the node's inputs and outputs. It is made for one node at a
time, so weights are never copied, the file's names stay, and nodes that are cut off do not matter.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    helper,
    shape_inference,
)
from onnx.defs import OpSchema

from opforge.data.dtypes import FLOAT32
from opforge.errors import FormatError
from opforge.formats.onnx import tensors, upgrading
from opforge.formats.onnx.functions import differs
from opforge.formats.onnx.model import Model, Step
from opforge.support.messages import printable, shorten

_EARLY = {"LayerNormalization": 17}
"""Ops that ONNX Runtime writes into models older than the opset that took them in."""

_LOCAL = "opforge.definitions"
_IR_VERSION = 10
_NARROW = TensorProto.FLOAT16, TensorProto.BFLOAT16


def schema_of(step: Step) -> OpSchema | None:
    """None for an op that is not ONNX's, even if it has been given a schema."""
    if step.domain and not step.domain.startswith("ai.onnx."):
        return None
    try:
        opset = max(step.opset, _EARLY.get(step.title, 0))
        return onnx.defs.get_schema(step.op_type, opset, step.domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def is_outdated(step: Step) -> bool:
    """Whether the op had an older form in the node's opset than converters know."""
    if step.domain or step.opset >= upgrading.OPSET or not onnx.defs.has(step.op_type, step.opset):
        return False
    # Ops that hold a tensor or a graph kept their forms, except Scan, whose converter sees to it.
    holds_data = step.bodies or any(a.type == AttributeProto.TENSOR for a in step.proto.attribute)
    return not holds_data and differs(step.op_type, step.opset, upgrading.OPSET)


def is_defined(step: Step) -> bool:
    schema = schema_of(step)
    has_function = schema and (schema.has_function or schema.has_context_dependent_function)
    return bool(has_function) or is_outdated(step)


def definition_of(step: Step, types: Sequence[TypeProto | None]) -> Model | None:
    """It takes the inputs that the node does not leave out, and gives such outputs."""
    if not is_defined(step):
        return None
    model = _alone(step, [TypeProto() if proto is None else proto for proto in types])
    try:
        if is_outdated(step):
            return Model(upgrading.upgraded(model))
        return Model(_with_function(model, step))
    except (
        RuntimeError,
        ValueError,
        onnx.checker.ValidationError,
        shape_inference.InferenceError,
    ) as error:
        # Its messages start with a place in its C++ source.
        reason = printable(shorten(str(error).rpartition("` failed: ")[2], 300))
        task = f"convert it from opset {step.opset}" if is_outdated(step) else "expand it"
        raise FormatError(f"the onnx package cannot {task}: {reason}") from None


def _alone(step: Step, types: Sequence[TypeProto]) -> ModelProto:
    """A model of just this node, whose values are named by their positions."""
    inputs = [name and f"input{position}" for position, name in enumerate(step.inputs)]
    outputs = [name and f"output{position}" for position, name in enumerate(step.outputs)]
    node = helper.make_node(step.op_type, inputs, outputs, domain=step.domain)
    node.attribute.extend(step.proto.attribute)
    graph = helper.make_graph(
        [node],
        "definition",
        [helper.make_value_info(*pair) for pair in zip(inputs, types, strict=True) if pair[0]],
        [onnx.ValueInfoProto(name=name) for name in outputs if name],
    )
    imports = [helper.make_opsetid(step.domain, step.opset)]
    return ModelProto(ir_version=_IR_VERSION, opset_import=imports, graph=graph)


def _with_function(model: ModelProto, step: Step) -> ModelProto:
    """The model, in which the node now calls its schema's function as a local one."""
    schema, (node,) = schema_of(step), model.graph.node
    assert schema
    given = {attribute.name for attribute in node.attribute}
    defaults = (x.default_value for name, x in schema.attributes.items() if name not in given)
    node.attribute.extend(default for default in defaults if default.type)
    types = {info.name: info.type for info in model.graph.input}
    if not step.bodies:  # which may have constants of 16 bits
        types |= _widen(model.graph, schema, types)
    function = _function(schema, step.opset, node, [types.get(x, TypeProto()) for x in node.input])
    node.domain = function.domain = _LOCAL
    function.name = node.op_type
    opsets = {"": onnx.defs.onnx_opset_version() if step.domain else step.opset, _LOCAL: 1}
    opsets |= {entry.domain: entry.version for entry in function.opset_import}
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in opsets.items())
    model.functions.append(function)
    return model


def _widen(
    graph: GraphProto, schema: OpSchema, types: Mapping[str, TypeProto]
) -> dict[str, TypeProto]:
    """Have the node compute floats of 16 bits in 32, so that it rounds once, as a kernel would.

    Returns the types of the inputs that it reads in their place.
    """
    (node,), wide = graph.node, {}
    if not any(proto.tensor_type.elem_type in _NARROW for proto in types.values()):
        return {}
    results = shape_inference.infer_node_outputs(schema, node, dict(types))
    for position, name in enumerate(node.input):
        if name and types[name].tensor_type.elem_type in _NARROW:
            node.input[position] = f"wide_{name}"
            wide[f"wide_{name}"] = tensors.write_type(FLOAT32, tensors.read_shape(types[name]))
            graph.node.append(
                helper.make_node("Cast", [name], [f"wide_{name}"], to=TensorProto.FLOAT)
            )
    for position, name in enumerate(node.output):
        if name and (code := results.get(name, TypeProto()).tensor_type.elem_type) in _NARROW:
            node.output[position] = f"wide_{name}"
            graph.node.append(helper.make_node("Cast", [f"wide_{name}"], [name], to=code))
    return wide


def _function(
    schema: OpSchema, opset: int, node: NodeProto, types: Sequence[TypeProto]
) -> FunctionProto:
    """A schema may have a function for each of several opsets, or only for a later one."""
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((x for x in versions if x <= opset), default=min(versions))
    if schema.function_opset_versions:
        content = schema.get_function_with_opset_version(version)
    else:
        context = node.SerializeToString(), [proto.SerializeToString() for proto in types]
        content = schema.get_context_dependent_function_with_opset_version(version, *context)
    function = FunctionProto.FromString(content)
    if not function.node:
        raise ValueError("its function is not defined for these inputs and attributes")
    return function
