"""Translates one ONNX node, with its converter or as a call of a custom op."""

from __future__ import annotations

import inspect
from collections.abc import Container, Mapping, Sequence
from typing import Any

from opforge.core import handlers
from opforge.core.op import Op
from opforge.core.registry import Registry
from opforge.errors import FormatError
from opforge.formats.onnx import attributes, custom, definitions, tensors
from opforge.formats.onnx.converters import IMPORTERS, Importer
from opforge.formats.onnx.model import Step
from opforge.graph.building import constant
from opforge.graph.node import Value
from opforge.plugins import is_standard
from opforge.support.messages import brief, plural

_TYPE_ATTRIBUTES = ("to", "stash_type", "dtype")
"""In ONNX's own ops these hold an element type, which converters get as a DType."""

_MAX_UNLISTED = 64


def converter_for(step: Step) -> Importer | None:
    """A user's converter gets a node of any opset. The standard ones know the newer forms only."""
    converter = IMPORTERS.get((step.domain, step.op_type))
    is_too_old = converter and is_standard(converter.origin) and definitions.is_outdated(step)
    return None if is_too_old else converter


def op_for(step: Step, registry: Registry) -> Op | None:
    """The op that a node calls. No op stands in for one that ONNX declares in its own domain."""
    is_onnxs = not step.domain and definitions.schema_of(step)
    return None if is_onnxs else custom.op_for(step.proto, registry)


def call_op(
    op: Op,
    step: Step,
    inputs: Sequence[Value | None],
    values: Mapping[str, Any],
    read: Container[str],
) -> list[Value]:
    """`values` are the node's attributes, and `read` names the values that are needed."""
    call = custom.stored_call(op, inputs, values, step.proto)
    binding = call.bind([x.dtype for x in call.inputs]).binding
    # Trailing outputs may be left out, but no list can be far longer than the file says.
    listed, count = custom.output_count(op, binding, step.proto, read), binding.outputs.count
    if not listed <= count <= listed + _MAX_UNLISTED:
        raise FormatError(f"it has {plural(listed, 'output')}, but the op has {count}")
    return handlers.run(call)[:listed]


def convert(
    converter: Importer, step: Step, inputs: Sequence[Value | None], values: Mapping[str, Any]
) -> list[Value | None]:
    if is_standard(converter.origin):
        check_against_schema(step)
    schema = definitions.schema_of(step)
    declared = schema.attributes if schema else {}
    defaults = {
        name: attributes.read(attribute.default_value)
        for name, attribute in declared.items()
        if attribute.default_value.type
    }
    parameters = converter.signature.parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    keywords = {}
    for name, value in {**defaults, **values}.items():
        if takes_all or name in parameters:
            is_type = name in declared and name in _TYPE_ATTRIBUTES
            keywords[name] = tensors.read_dtype(value) if is_type else value
        elif name not in defaults or value != defaults[name]:
            raise NotImplementedError(f"the attribute {brief(name)} = {brief(value)}")
    facts = {"opset": step.opset, "output_count": len(step.outputs)}
    keywords |= {name: fact for name, fact in facts.items() if name in parameters}
    given = list(inputs)
    kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    needed = sum(
        p.kind in kinds and p.default is p.empty and p.name not in keywords
        for p in parameters.values()
    )
    while len(given) > needed and given[-1] is None:  # so that the converter's defaults apply
        given.pop()
    try:
        converter.signature.bind(*given, **keywords)
    except TypeError as error:
        raise FormatError(f"its converter at {converter.origin} does not fit: {error}") from None
    result = converter.function(*given, **keywords)
    outputs = list(result) if isinstance(result, list | tuple) else [result]
    for position, name in enumerate(step.outputs):
        if name and (position >= len(outputs) or outputs[position] is None):
            raise NotImplementedError(f"its output {position}, {brief(name)},")
    return [x if x is None or isinstance(x, Value) else constant(x) for x in outputs]


def check_against_schema(step: Step) -> None:
    """Refuse a node that does not fit ONNX's declaration."""
    schema = definitions.schema_of(step)
    if schema is None:
        if step.domain:
            return
        raise FormatError(f"opset {step.opset} has no such op")
    if not schema.min_input <= len(step.inputs) <= schema.max_input:
        raise FormatError(f"it cannot have {plural(len(step.inputs), 'input')}")
    if not schema.min_output <= len(step.outputs) <= schema.max_output:
        raise FormatError(f"it cannot have {plural(len(step.outputs), 'output')}")
    formals, declared = schema.inputs, schema.attributes
    for position, name in enumerate(step.inputs):
        formal = formals[min(position, len(formals) - 1)]
        if not name and formal.option.name != "Optional":
            raise FormatError(f"its input {formal.name} is left out")
    given = {attribute.name: attribute.type for attribute in step.proto.attribute}
    for name, code in given.items():
        if name not in declared:
            raise FormatError(f"it has no attribute {brief(name)} in opset {step.opset}")
        if code != declared[name].type.value:
            raise FormatError(f"its attribute {name} must be of type {declared[name].type.name}")
    for name, attribute in declared.items():
        if attribute.required and name not in given:
            raise FormatError(f"its attribute {name} is missing")
