"""What a node's op kept for its derivatives when a file was saved, which the file relies on.

An outline is an ordinary tensor, and a residual an ordinary output. Without this record, a later
declaration could take one for something else.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opforge.binding.binder import Binding
from opforge.core.op import Op
from opforge.core.unsaved import is_saved
from opforge.defs.layout import Layout
from opforge.defs.op_def import OpDef
from opforge.errors import FormatError
from opforge.formats import gaps
from opforge.graph.node import Node, Value
from opforge.support.messages import brief, listing, plural


class Kept(NamedTuple):
    residuals: tuple[str, ...] = ()
    """The names of those that the node gives, or that a derived node takes."""
    outlines: tuple[int, ...] = ()
    """The positions of a derived node's inputs that stand for values that are not saved."""
    first_residual: int = 0
    """Its position among the node's outputs, or 0 if the node gives none."""


def visible_outputs(node: Node) -> Sequence[Value]:
    return node.outputs[: node.binding.visible.count]


def root_of(op: Op) -> OpDef:
    """The declaration from which the op is derived, or its own."""
    return root_of(op.parent) if op.parent else op.op_def


def kept_by(op: Op, binding: Binding) -> Kept:
    first_residual = binding.visible.count if op.op_def.residuals else 0
    return Kept(_residuals(op), _outlines(op, binding.inputs) if op.parent else (), first_residual)


def _outlines(op: Op, inputs: Layout) -> tuple[int, ...]:
    # At any depth, a derived op's inputs start with the inputs and outputs of its root.
    root = root_of(op)
    pairs = zip(inputs.args, (*root.inputs, *root.outputs), strict=False)
    dropped = {arg.name for arg, original in pairs if not is_saved(root, original.name)}
    return tuple(at for at, (_, arg) in enumerate(inputs.slots) if arg.name in dropped)


def check_derived(op: Op, row: Sequence[object], attrs: Mapping[str, Any], stored: Kept) -> None:
    """Refuse a derived node that was saved for other residuals, or for another `.saves`."""
    if not op.parent:
        return
    if stored.residuals != _residuals(op):
        raise _other_residuals(op, stored)
    if stored.outlines != _outlines(op, gaps.layout_of(op, row, attrs)):
        saves = root_of(op).saves
        declared = "no .saves" if saves is None else f".saves({listing(map(brief, saves))})"
        raise _outdated(op, f"kept other values for its derivatives, and it now has {declared}")


def check_residuals(op: Op, binding: Binding, stored: Kept) -> None:
    """Refuse to read a node's residuals, unless each is still in its place."""
    if stored.residuals != _residuals(op)[: len(stored.residuals)]:
        raise _other_residuals(op, stored)
    if stored.first_residual != binding.visible.count:
        raise _outdated(op, f"had {plural(stored.first_residual, 'output')} before its residuals")


def _other_residuals(op: Op, stored: Kept) -> FormatError:
    was, now = (listing(map(brief, names)) for names in (stored.residuals, _residuals(op)))
    return _outdated(op, f"had the residuals ({was}), and it now has ({now})")


def _residuals(op: Op) -> tuple[str, ...]:
    return tuple(arg.name for arg in root_of(op).residuals)


def _outdated(op: Op, change: str) -> FormatError:
    return FormatError(
        f"it was saved when {root_of(op).name} {change}. Load only the forward part, with "
        "outputs, and differentiate that again"
    )
