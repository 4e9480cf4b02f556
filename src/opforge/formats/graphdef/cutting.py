"""Decides which nodes of a file to load, and in what order."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from opforge.errors import FormatError
from opforge.formats.graphdef.control_flow import Raised, is_control_flow, raised_graph
from opforge.formats.graphdef.nodes import Port, StoredNode
from opforge.formats.graphdef.stored import StoredGraph
from opforge.formats.ordering import in_order
from opforge.formats.request import Budget
from opforge.support.messages import brief
from opforge.support.trees import reachable

_CUT_INSIDE = "If one of `inputs` is inside a branch or a loop, cut before or after that instead"


def needed_nodes(
    stored: StoredGraph, cuts: Collection[Port], outputs: Sequence[Port] | None, budget: Budget
) -> Raised:
    """In the file's own order, if each node there comes after its inputs and none is a Switch."""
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
    if any(is_control_flow(stored.nodes[name]) for name in names):
        try:
            return raised_graph(stored, {x: stored.nodes[x] for x in names}, cuts, outputs, budget)
        except FormatError as error:
            raise FormatError(f"{error}. {_CUT_INSIDE}" if cuts else str(error)) from None
    # A cut node may stay for its other outputs, and must then come before all that use it.
    ordered = in_order(names, lambda name: _parents_among(needed, stored.nodes[name]))
    return Raised([stored.nodes[name] for name in ordered])


def _parents_among(names: Collection[str], node: StoredNode) -> list[str]:
    return [parent for parent in node.parents if parent in names]
