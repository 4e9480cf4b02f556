"""Raises the loops of a graph or a function, and then its branches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from opforge.errors import FormatError
from opforge.formats.graphdef import marks, values
from opforge.formats.graphdef.control_flow.branches import Branches
from opforge.formats.graphdef.control_flow.guards import Guarded
from opforge.formats.graphdef.control_flow.loops import without_loops
from opforge.formats.graphdef.control_flow.lowered import (
    Nodes,
    Origins,
    check_form,
    is_a,
    is_control_flow,
    refusal,
    role,
)
from opforge.formats.graphdef.control_flow.outlining import Outliner
from opforge.formats.graphdef.library import StoredFunction
from opforge.formats.graphdef.nodes import Port, StoredNode
from opforge.formats.graphdef.stored import StoredGraph
from opforge.formats.request import Budget
from opforge.support.messages import brief


class Raised(NamedTuple):
    nodes: list[StoredNode]
    """Each after its inputs."""
    pinned: Collection[str] = ()
    """The nodes that may not be fed, since others were built for their constant value."""


def raised_graph(
    stored: StoredGraph,
    nodes: Nodes,
    cuts: Collection[Port],
    outputs: Sequence[Port] | None,
    budget: Budget,
) -> Raised:
    """`nodes` are those of `stored` that the outputs need. None asks for all that can stay."""
    outliner = Outliner(stored.library, budget, stored.nodes, cuts)
    merges = [Port(name, 1) for name, node in nodes.items() if role(node) == "Merge"]
    flat = _without_loops(nodes, outliner)
    graph = Guarded(flat, set(merges if outputs is None else outputs), outliner)
    if outputs is None:
        roots = list(_staying(nodes, flat, graph))
    else:
        wanted = [port for port in outputs if port not in cuts]
        for port in wanted:
            if port.node not in flat:
                raise FormatError(f"output {brief(str(port))} is inside a loop. Ask for its Exit")
        roots = [_running(port, graph).node for port in wanted]
    branches = Branches(graph, outliner)
    found = branches.raised(graph.nodes, roots)
    for name in [name for name in found if name in graph.gates]:
        found |= {node.name: node for node in branches.checked(found[name])}
    for old, new in graph.ports.items():
        if old.output and new.node in found:
            values.write_value((f"{old}:0",), found[new.node].message.attr[marks.ALIASES])
    found = outliner.settled(found, roots)
    for port in cuts:
        if port.node in outliner.moved or role(nodes.get(port.node)):
            raise FormatError(
                f"input {brief(str(port))} is an output of a node that a branch or a loop "
                "still needs for its other outputs"
            )
    return Raised(list(found.values()), {port.node for port in outliner.pinned})


def raised_function(
    stored: StoredGraph, function: StoredFunction, budget: Budget
) -> StoredFunction:
    """For a function of the file."""
    if not any(map(is_control_flow, function.nodes.values())):
        return function
    outliner = Outliner(stored.library, budget, function.nodes)
    return stored.library[outliner.add(_raised_function(function, outliner)).name]


def _raised_function(function: StoredFunction, outliner: Outliner) -> StoredFunction:
    graph = Guarded(_without_loops(function.nodes, outliner), function.results, outliner)
    results = [_running(port, graph) for port in function.results]
    effects = list(filter(graph.can_run, function.effects))
    roots = [*function.parameters, *(port.node for port in results), *effects]
    for name in roots:
        if name not in graph.nodes or graph.guards(name):
            node = graph.nodes.get(name) or function.nodes[name]
            raise refusal(node, "it does not always run, but its loop or function needs it")
    nodes = Branches(graph, outliner).raised(graph.nodes, roots)
    return function._replace(nodes=nodes, results=results, effects=effects)


def _without_loops(nodes: Nodes, outliner: Outliner) -> Nodes:
    for node in nodes.values():
        check_form(node, nodes)
    return without_loops(nodes, outliner, lambda function: _raised_function(function, outliner))


def _running(port: Port, graph: Guarded) -> Port:
    found = graph.ports.get(port, port)
    if not graph.can_run(found.node):
        raise FormatError(f"{brief(str(port))} is in a branch that is never taken")
    return found


def _staying(stored: Nodes, nodes: Nodes, graph: Guarded) -> Iterator[str]:
    """All but what lowering left behind, and the nodes of a cond that none of its Merges needs.

    `nodes` are the `stored` ones without their loops.
    """
    merged, origins = set(graph.merges.values()), Origins(nodes)
    readers = defaultdict(list)
    for node in stored.values():
        for name in node.parents:
            readers[name].append(node)

    read = {port.node for x in stored.values() if not is_control_flow(x) for port in x.inputs}

    def is_scaffolding(node: StoredNode) -> bool:
        if is_a(node, "Placeholder"):
            return node.name.startswith("unused_control_flow_input")
        if not (is_a(node, "Identity") and node.inputs):
            return role(node) == "Switch"
        source = nodes.get(node.inputs[0].node)
        if source and role(source) == "Switch":  # a branch's constants wait for its own predicate
            return len(set(map(origins.of, source.inputs))) == 1
        # What is only waited for stays if the wait does, and would otherwise pass for an output.
        return node.name in readers and node.name not in read

    names = [name for name in nodes if name in stored and not is_scaffolding(stored[name])]
    for old, new in graph.ports.items():
        if new.node in graph.gates or old.node not in readers:
            names.append(new.node)
    for name in names:
        if name in graph.nodes and merged.isdisjoint(x.choice for x in graph.guards(name)):
            yield name
