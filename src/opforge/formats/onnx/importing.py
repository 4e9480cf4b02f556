"""Translates one ONNX node, with its converter or as a call of a custom op."""

from __future__ import annotations

import inspect
from collections.abc import Container, Mapping, Sequence
from typing import Any

import onnx

from opforge.core import handlers
from opforge.core.registry import Registry
from opforge.errors import FormatError, OpForgeError
from opforge.formats.onnx import attributes, custom, tensors
from opforge.formats.onnx.converters import IMPORTERS, Importer
from opforge.formats.onnx.model import Model, Step
from opforge.graph.building import constant
from opforge.graph.node import Value
from opforge.support.messages import brief, plural, printable

_TYPE_ATTRIBUTES = ("to", "stash_type", "dtype")
"""In ONNX's own ops these hold an element type, which converters get as a DType."""

_MAX_UNLISTED = 64


def is_known(step: Step, registry: Registry) -> bool:
    has_converter = (step.domain, step.op_type) in IMPORTERS
    return has_converter or bool(step.domain and custom.op_for(step.proto, registry))


def translate(
    step: Step,
    inputs: Sequence[Value | None],
    model: Model,
    registry: Registry,
    read: Container[str],
) -> Sequence[Any]:
    """Add nodes to the current graph, and return a value for as many outputs as are computed.

    `read` has the names of the values that are needed.
    """
    try:
        values = {a.name: attributes.read(a, model.path) for a in step.proto.attribute}
        if converter := IMPORTERS.get((step.domain, step.op_type)):
            return _convert(converter, step, inputs, values, model.opsets.get(step.domain, 1))
        return _bind(step, inputs, values, registry, read)
    except NotImplementedError as error:
        raise FormatError(f"{step}: {printable(str(error))} is not supported") from None
    except (OpForgeError, OverflowError, ValueError) as error:
        raise FormatError(f"{step}: {printable(str(error))}") from error


def _bind(
    step: Step,
    inputs: Sequence[Value | None],
    values: Mapping[str, Any],
    registry: Registry,
    read: Container[str],
) -> list[Value]:
    op = custom.op_for(step.proto, registry)
    assert op
    call = custom.stored_call(op, inputs, values, step.proto)
    binding = call.bind([x.dtype for x in call.inputs]).binding
    # Trailing outputs may be left out, but no list can be far longer than the file says.
    listed, count = custom.output_count(op, binding, step.proto, read), binding.outputs.count
    if not listed <= count <= listed + _MAX_UNLISTED:
        raise FormatError(f"it has {plural(listed, 'output')}, but the op has {count}")
    return handlers.run(call)[:listed]


def _convert(
    converter: Importer,
    step: Step,
    inputs: Sequence[Value | None],
    values: Mapping[str, Any],
    opset: int,
) -> list[Value | None]:
    defaults = {} if step.domain else _check_against_schema(step, opset)
    parameters = converter.signature.parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    keywords = {}
    for name, value in {**defaults, **values}.items():
        if takes_all or name in parameters:
            is_type = not step.domain and name in _TYPE_ATTRIBUTES
            keywords[name] = tensors.read_dtype(value) if is_type else value
        elif name not in defaults or value != defaults[name]:
            raise NotImplementedError(f"the attribute {brief(name)} = {brief(value)}")
    facts = {"opset": opset, "output_count": len(step.outputs)}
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


def _check_against_schema(step: Step, opset: int) -> dict[str, Any]:
    """Refuse a node that does not fit ONNX's declaration, and return the attributes' defaults."""
    if not onnx.defs.has(step.op_type, opset):
        raise FormatError(f"opset {opset} has no such op")
    schema = onnx.defs.get_schema(step.op_type, opset)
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
            raise FormatError(f"it has no attribute {brief(name)} in opset {opset}")
        if code != declared[name].type.value:
            raise FormatError(f"its attribute {name} must be of type {declared[name].type.name}")
    for name, attribute in declared.items():
        if attribute.required and name not in given:
            raise FormatError(f"its attribute {name} is missing")
    return {
        name: attributes.read(attribute.default_value)
        for name, attribute in declared.items()
        if attribute.default_value.type
    }
