"""A node in a custom domain, which stands for the op of its name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import AttributeProto, NodeProto

from opforge.binding.binder import Binding
from opforge.core.call import Call
from opforge.core.op import Op
from opforge.core.registry import Registry
from opforge.data.shapes import Shape
from opforge.defs.layout import Layout
from opforge.defs.op_def import OpDef
from opforge.errors import FormatError
from opforge.formats.missing import find_op, module_of
from opforge.formats.onnx import attributes
from opforge.support.messages import brief

DOMAIN = "opforge"
VERSION = 1

MODULE, LABEL = "opforge.module", "opforge.label"
"""Keys of a node's metadata."""

_RUNTIME_DOMAINS = ("ai.onnx", "com.microsoft", "com.ms.")
"""These have ops such as Pad and Range, which are not the standard ops of those names."""


def metadata(proto: NodeProto, key: str) -> str | None:
    return next((str(entry.value) for entry in proto.metadata_props if entry.key == key), None)


def op_for(proto: NodeProto, registry: Registry) -> Op | None:
    users = find_op(proto.op_type, registry, is_users=True)
    if metadata(proto, MODULE) is not None or proto.domain.startswith(_RUNTIME_DOMAINS):
        return users
    standard = find_op(proto.op_type, registry, is_users=False)
    return standard if proto.domain == DOMAIN else users or standard


def call_of(op: Op, inputs: Sequence[Any], values: Mapping[str, Any], label: str = "") -> Call:
    """The call that a node makes. `values` are its attributes, as `attributes.read` gives them."""
    attrs = attributes.to_attrs(op.op_def, values)
    return Call(op, inputs, _lengths(op.op_def, len(inputs), attrs), attrs, None, label)


def describe(op: Op, binding: Binding, label: str) -> tuple[list[AttributeProto], dict[str, str]]:
    """A node's attributes and metadata.

    Defaults are left out, so that the file also loads where the op lacks a newer attr.
    """
    op_def = op.op_def
    if binding.ref_inputs:
        raise FormatError("it writes to a Ref input, which no ONNX node can")
    if not binding.output_types:
        raise FormatError("it has no outputs, and ONNX runs no node for its effects")
    lists = filter(op_def.is_list, op_def.inputs)
    in_lists = {name for arg in lists for name in (arg.type_attr, arg.number_attr)}
    written = []
    for attr in op_def.attrs:
        value = binding.attrs[attr.name]
        if attr.name in op_def.inferred_attrs:
            is_implied = attr.name not in in_lists
        else:
            is_implied = attr.is_default(value)
        if not is_implied:
            written += attributes.from_attr(attr, value)
    notes = {MODULE: module_of(op), LABEL: label}
    return written, {key: note for key, note in notes.items() if note}


def describe_plainly(op: Op, binding: Binding, label: str) -> tuple[dict[str, Any], dict[str, str]]:
    """`describe` for PyTorch's exporter, which takes numbers, strings and lists that have some."""
    written, notes = describe(op, binding, label)
    values = {attribute.name: attributes.read(attribute) for attribute in written}
    for name, value in values.items():
        if isinstance(value, Shape) and value.rank:
            value = values[name] = [-1 if size is None else size for size in value]
        items = value if isinstance(value, list) else [value]
        if not items or not isinstance(items[0], int | float | str):
            raise FormatError(f"attr {name} is {brief(value)}, which PyTorch cannot write to ONNX")
    return values, notes


def _lengths(op_def: OpDef, count: int, attrs: Mapping[str, Any]) -> tuple[int | None, ...]:
    """Lists whose length the attrs do not give share the inputs that are left, if they can."""
    keys = [
        (arg.number_attr or arg.type_attr) if op_def.is_list(arg) else None for arg in op_def.inputs
    ]
    known = {}
    for key in filter(None, keys):
        if key in attrs:
            value = op_def.attr(key).convert(attrs[key])
            known[key] = value if isinstance(value, int) else len(value)
    unknown = [key for key in keys if key and key not in known]
    if len(set(unknown)) > 1:
        op_def.require(dict.fromkeys(unknown))
    left = count - sum(known.get(key, 0) if key else 1 for key in keys)
    share = max(left, 0) // max(len(unknown), 1)
    lengths = tuple(known.get(key, share) if key else None for key in keys)
    Layout(op_def.inputs, lengths).require_count(count)
    return lengths
