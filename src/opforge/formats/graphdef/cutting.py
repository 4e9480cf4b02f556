"""Decides which nodes of a file to load, and in what order."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from opforge.errors import FormatError
from opforge.formats.graphdef.nodes import Port, StoredNode
from opforge.formats.graphdef.stored import StoredGraph
from opforge.formats.ordering import in_order
from opforge.support.messages import brief, listing
from opforge.support.trees import reachable

_CONTROL_FLOW = {
    prefix + name
    for name in ("Switch", "Merge", "Enter", "Exit", "NextIteration")
    for prefix in ("", "Ref")
} | {"LoopCond", "ControlTrigger"}


def is_control_flow(node: StoredNode) -> bool:
    return node.op in _CONTROL_FLOW and node.module is None


def needed_nodes(
    stored: StoredGraph, cuts: Collection[Port], outputs: Iterable[Port] | None
) -> list[StoredNode]:
    """In the file's own order, if each node there comes after its inputs."""
    cut_nodes = {port.node for port in cuts}

    def parents(name: str) -> Iterator[str]:
        node = stored.nodes[name]
        uncut = [port.node for port in node.inputs if port not in cuts]
        for parent in (*uncut, *(name for name in node.controls if name not in cut_nodes)):
            if parent not in stored.nodes:
                raise FormatError(
                    f"dangling input: node {brief(name)} needs {brief(parent)}, "
                    "which is not in the file"
                )
            yield parent

    if outputs is None:
        # All stays, but for what is there only to compute the cut values.
        upstream = reachable(cut_nodes, lambda x: _parents_among(stored.nodes, stored.nodes[x]))
        roots = [name for name in stored.nodes if name not in upstream]
    else:
        roots = [port.node for port in outputs if port not in cuts]
    needed = reachable(roots, parents)
    names = [name for name in stored.nodes if name in needed]
    _refuse_control_flow([stored.nodes[name] for name in names])  # a loop is also a cycle
    # A cut node may stay for its other outputs, and must then come before all that use it.
    ordered = in_order(names, lambda name: _parents_among(needed, stored.nodes[name]))
    return [stored.nodes[name] for name in ordered]


def _parents_among(names: Collection[str], node: StoredNode) -> list[str]:
    return [parent for parent in node.parents if parent in names]


def _refuse_control_flow(nodes: Iterable[StoredNode]) -> None:
    examples: dict[str, str] = {}
    for node in filter(is_control_flow, nodes):
        examples.setdefault(node.op, f"{node.op} (node {brief(node.name)})")
    if examples:
        raise FormatError(
            f"TensorFlow 1 control flow is not supported: {listing(examples.values(), 800)}. "
            "Cut it off with inputs and outputs, or export the model without it"
        )
