"""A node in a custom domain, which stands for the op of its name."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

from onnx import AttributeProto, NodeProto, helper

from opforge.binding.binder import Binding
from opforge.core.call import Call
from opforge.core.op import Op
from opforge.core.registry import Registry
from opforge.data.shapes import Shape
from opforge.defs.values import to_bytes
from opforge.errors import FormatError
from opforge.formats import gaps
from opforge.formats.kept import Kept, check_derived, check_residuals, kept_by, root_of
from opforge.formats.missing import find_op, module_of
from opforge.formats.onnx import attributes, tensors
from opforge.support.messages import brief

DOMAIN = "opforge"
VERSION = 1

MODULE, LABEL = "opforge.module", "opforge.label"
RESIDUALS, FIRST_RESIDUAL = "opforge.residuals", "opforge.first_residual"
OUTLINES = "opforge.outlines"
"""Keys of a node's metadata."""

_RUNTIME_DOMAINS = ("ai.onnx", "com.microsoft", "com.ms.")
"""These have ops such as Pad and Range, which are not the standard ops of those names."""


def metadata(proto: NodeProto, key: str) -> str | None:
    return next((str(entry.value) for entry in proto.metadata_props if entry.key == key), None)


def op_for(proto: NodeProto, registry: Registry) -> Op | None:
    users = find_op(proto.op_type, registry, is_users=True)
    is_runtimes = not proto.domain or proto.domain.startswith(_RUNTIME_DOMAINS)
    if metadata(proto, MODULE) is not None or is_runtimes:
        return users
    standard = find_op(proto.op_type, registry, is_users=False)
    return standard if proto.domain == DOMAIN else users or standard


def call_of(op: Op, row: Sequence[Any], values: Mapping[str, Any], label: str = "") -> Call:
    """The call that a node makes, from its inputs with None for each empty name.

    `values` are its attributes, as `attributes.read` gives them.
    """
    attrs = attributes.to_attrs(op.op_def, values)
    return Call(op, gaps.present(row), gaps.layout_of(op, row, attrs).lengths, attrs, None, label)


def stored_call(op: Op, row: Sequence[Any], values: Mapping[str, Any], proto: NodeProto) -> Call:
    """`call_of`, with what the node's metadata adds to it and requires of the op."""
    check_derived(op, row, attributes.to_attrs(op.op_def, values), _kept(proto))
    return call_of(op, row, values, metadata(proto, LABEL) or "")


def output_count(op: Op, binding: Binding, proto: NodeProto, read: Container[str]) -> int:
    """How many of the node's outputs count. Residuals that are not `read` need no longer exist."""
    kept = _kept(proto)
    if kept.first_residual:
        if not any(name in read for name in proto.output[kept.first_residual :]):
            return len(proto.output[: kept.first_residual])
        check_residuals(op, binding, kept)
    return len(proto.output)


def _kept(proto: NodeProto) -> Kept:
    residuals, outlines = ((metadata(proto, key) or "").split() for key in (RESIDUALS, OUTLINES))
    try:
        first = int(metadata(proto, FIRST_RESIDUAL) or 0)
        return Kept(tuple(residuals), tuple(map(int, outlines)), first)
    except ValueError:
        raise FormatError(f"its {OUTLINES} and {FIRST_RESIDUAL} must be numbers") from None


def describe(
    op: Op, binding: Binding, label: str, gives_residuals: bool = False
) -> tuple[list[AttributeProto], dict[str, str]]:
    """A node's attributes and metadata.

    Defaults and None are left out, so that the file also loads where the op lacks a newer attr.
    """
    op_def = op.op_def
    if binding.ref_inputs:
        raise FormatError("it writes to a Ref input, which no ONNX node can")
    if not binding.output_types:
        raise FormatError("it has no outputs, and ONNX runs no node for its effects")
    tensors.refuse_handles(binding.input_types + binding.output_types)
    kept, root = kept_by(op, binding), root_of(op)
    if root.ticketed and (gives_residuals or op.parent):
        name = root.results[root.ticketed[0]].name
        raise FormatError(f"{root.name}'s residual {name} is a Handle, which ONNX cannot hold")
    given = [arg for arg in op_def.inputs if arg.name not in binding.inputs.absent]
    inferred = {name for arg in given for name in arg.attr_names}
    in_lists = {name for arg in filter(op_def.is_list, given) for name in arg.attr_names}
    written = []
    for attr in op_def.attrs:
        value = binding.attrs[attr.name]
        if attr.name in inferred:
            is_implied = attr.name not in in_lists
        else:
            is_implied = value is None or attr.is_default(value)
        if not is_implied:
            written += attributes.from_attr(attr, value)
    if label:  # a runtime shows a built library no metadata
        written.append(helper.make_attribute(attributes.EXACT + LABEL, to_bytes(label)))
    notes = {
        MODULE: module_of(op),
        LABEL: label,
        RESIDUALS: " ".join(kept.residuals),
        FIRST_RESIDUAL: str(kept.first_residual or ""),
        OUTLINES: " ".join(map(str, kept.outlines)),
    }
    return written, {key: note for key, note in notes.items() if note}


def describe_plainly(op: Op, binding: Binding, label: str) -> tuple[dict[str, Any], dict[str, str]]:
    """`describe` for PyTorch's exporter, which takes numbers, strings and lists that have some."""
    written, notes = describe(op, binding, label)
    values = {attribute.name: attributes.read(attribute) for attribute in written}
    for name, value in values.items():
        if isinstance(value, Shape) and value.rank and not value.has_names:
            value = values[name] = [-1 if size is None else size for size in value]
        items = value if isinstance(value, list) else [value]
        if not items or not isinstance(items[0], int | float | str):
            raise FormatError(f"attr {name} is {brief(value)}, which PyTorch cannot write to ONNX")
    return values, notes
