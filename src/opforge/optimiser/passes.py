"""Runs the passes in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from opforge.core.op import Op
from opforge.errors import DispatchError
from opforge.graph.builtins import Const, Placeholder
from opforge.graph.node import Node
from opforge.optimiser import inlining, rewrites
from opforge.optimiser.folding import Folder
from opforge.optimiser.merging import Merger
from opforge.optimiser.request import REWRITING_PASSES, Request, Rewritten, unchanged
from opforge.optimiser.sweep import Rule, Sweep
from opforge.optimiser.workspace import Workspace
from opforge.plugins import is_standard, load_plugins

_SEQUELS = {"half_floats": [("duplicates", Sweep.forward), ("half_floats", Sweep.backward)]}
"""The passes that run again after one that made nodes, each with its direction."""


def optimise(request: Request, nodes: Sequence[Node], passes: Collection[str]) -> Rewritten | None:
    """`nodes` are those that the request needs. None means that they should run as they are."""
    ops = {node.op for node in nodes}
    load_plugins(
        "rewrites", with_standard=bool(_standard(ops)) or any(map(inlining.may_apply, ops))
    )
    # Where a kernel writes to its input, no value can be trusted to stay what it was.
    if any(node.binding.ref_inputs for node in nodes):
        return None
    table = rewrites.registered()
    workspace = Workspace(nodes, request)
    for name in REWRITING_PASSES:
        direction = Sweep.backward if name == "elementwise" else Sweep.forward
        if name in passes and _run_pass(name, direction, workspace, table):
            for sequel, direction in _SEQUELS.get(name, ()):
                if sequel in passes:
                    _run_pass(sequel, direction, workspace, table)
    for position, node in enumerate(workspace.order):
        node.position = position
    computed = [node for node in workspace.order if node.op is not Const]
    made = {
        node: tuple(map(workspace.twin_of, node.inputs))
        for node in computed
        if node in workspace.made
    }
    has_same_kernels = unchanged(workspace.tables)
    workspace.clear()
    return Rewritten(
        Request(tuple(workspace.fetches), tuple(computed), tuple(workspace.fed)),
        made,
        lambda: rewrites.registered() is table and has_same_kernels(),
        _is_pure,
    )


def _run_pass(
    name: str,
    direction: Callable[[Sweep], None],
    workspace: Workspace,
    table: Sequence[rewrites.Rewrite],
) -> bool:
    """Gives whether it made any node."""
    present, made = {node.op for node in workspace.order}, len(workspace.made)
    rules: defaultdict[Op, list[Rule]] = defaultdict(list)
    # Only the standard ops are known to have no effects. A user's may print without saying so.
    standard = _standard(present)
    if name == "array_api":
        # A user's own rewrite for an op would find none of its nodes left.
        rewritten = {op for rewrite in table for op in rewrite.ops}
        inlined = filter(inlining.may_apply, present - rewritten)
        rules.update((op, [inlining.Inliner()]) for op in inlined)
    elif name == "constants":
        folder = Folder(workspace.order)
        rules.update((op, [folder]) for op in standard)
    elif name == "duplicates":
        merger = Merger()
        rules.update((op, [merger]) for op in (*standard, Const))
    for rewrite in table:
        if rewrite.stage == name and (not rewrite.needs or rewrite.needs & present):
            for op in rewrite.ops:
                rules[op].append(rewrite)
    if not present.isdisjoint(rules):
        direction(Sweep(workspace, rules))
    return len(workspace.made) > made


def _standard(ops: set[Op]) -> list[Op]:
    return [op for op in ops - {Const, Placeholder} if is_standard(op.origin)]


def _is_pure(node: Node) -> bool:
    if node.op is Const:
        return True
    try:
        kernel = node.op.select(node.binding, node.device, node.label)
    except DispatchError:  # it ran on the host instead
        return False
    return (
        is_standard(kernel.origin)
        and not (node.op.op_def.is_stateful or node.binding.has_handles)
        and all(function.is_pure for function in node.binding.functions)
    )
