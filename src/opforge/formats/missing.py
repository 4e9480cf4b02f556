"""Finds the op that a stored node names, and reports those that this process lacks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opforge.core.derived_ops import Mode
from opforge.core.op import Op
from opforge.core.registry import DEFAULT, STANDARD_OPS, Registry
from opforge.defs.naming import MAX_NAME_LENGTH
from opforge.errors import FormatError
from opforge.plugins import is_standard
from opforge.support.messages import brief, listing, plural, printable, shorten

_MAX_STARTERS = 20
_IMPORT = "import opforge as of"


class MissingOp(NamedTuple):
    name: str
    nodes: Sequence[str]
    module: str | None = None
    """The module that declared it, if the file says."""
    starter: str = ""
    """Python source for a declaration that fits its nodes."""
    remark: str = ""
    """Why declaring it would not help, if it would not."""

    def __str__(self) -> str:
        nodes = f"{plural(len(self.nodes), 'node')}: {listing(map(brief, self.nodes[:20]), 100)}"
        source = f", declared by the module {brief(self.module)}" if self.module else ""
        remark = f". {self.remark}" if self.remark else ""
        return f"{printable(shorten(self.name, 200))} ({nodes}){source}{remark}"


def module_of(op: Op) -> str | None:
    """What a file records of a user's op. A standard op has None."""
    if op.parent:
        return module_of(op.parent)
    if is_standard(op.origin):
        return None
    return op.origin.importer or op.origin.module


def find_op(name: str, registry: Registry, *, is_users: bool) -> Op | None:
    """A user's op that shadows a standard one never changes what a file means, nor the reverse."""
    if not is_users and name in STANDARD_OPS:
        return STANDARD_OPS.get(name)
    if name in registry:
        op = registry.get(name)
        return None if registry is DEFAULT and module_of(op) is None else op
    if (mode := Mode.of(name)) and len(name) <= MAX_NAME_LENGTH:
        parent = find_op(name.removesuffix(mode.value), registry, is_users=is_users)
        return parent.derivative.derived_op(mode) if parent else None
    return None


def missing_ops_error(missing: Sequence[MissingOp]) -> FormatError:
    lines = [f"the graph uses {plural(len(missing), 'op')} that this process lacks:"]
    lines += [f"    {op}" for op in missing]
    lines.append(_advice(missing))
    if starters := [op.starter for op in missing if op.starter][:_MAX_STARTERS]:
        lines.append("\n\n".join(["These declarations fit the nodes:", _IMPORT, *starters]))
    return FormatError("\n".join(lines))


def _advice(missing: Sequence[MissingOp]) -> str:
    names = [printable(shorten(op.name, 200)) for op in missing if not op.remark]
    if len(names) == len(missing):
        return (
            "Import or declare each before loading (--ops), or cut it off with inputs and outputs."
        )
    supply = f"Import or declare {listing(names)} before loading (--ops). " if names else ""
    return f"{supply}An op that is not needed can be cut off with inputs and outputs."
