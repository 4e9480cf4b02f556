"""Replaces the calls of a stored graph by the nodes of their functions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain

from attrs import evolve

from opforge.errors import FormatError
from opforge.formats.graphdef.control_flow import is_control_flow
from opforge.formats.graphdef.library import CALLS, Library, arguments_of
from opforge.formats.graphdef.nodes import Port, StoredNode
from opforge.formats.request import BYTES_PER_NODE, Budget
from opforge.support.messages import brief, plural


def inlined(nodes: Iterable[StoredNode], library: Library, budget: Budget) -> list[StoredNode]:
    """A call's name goes to an IdentityN of its results, and prefixes the names in its function."""
    nodes = list(nodes)
    sizes: dict[str | None, int] = {}

    def size(body: Iterable[StoredNode]) -> int:
        return sum(1 + sizes.get(_callee(node, library), 0) for node in body)

    keys = library.reached_from(filter(None, (_callee(node, library) for node in nodes)))
    if any(map(is_control_flow, chain(nodes, *(library[key].nodes.values() for key in keys)))):
        return nodes  # a node that reads no argument would land outside its branch or loop
    for key in keys:
        sizes[key] = size(library[key].nodes.values())
    budget.spend(BYTES_PER_NODE * size(nodes), "the nodes of its functions")
    found = [part for node in nodes for part in _expanded(node, library)]
    if len({node.name for node in found}) < len(found):
        raise FormatError("duplicate name: a node has the name of one inside a call")
    return found


def prefixed(node: StoredNode, prefix: str) -> StoredNode:
    return node.rewired(prefix.__add__, lambda port: Port(prefix + port.node, port.output))


def _callee(node: StoredNode, library: Library) -> str | None:
    is_call = node.op in CALLS and arguments_of(node) is not None
    return next(iter(library.needed_by(node)), None) if is_call else None


def _expanded(call: StoredNode, library: Library) -> Iterator[StoredNode]:
    if (key := _callee(call, library)) is None:
        yield call
        return
    function, prefix = library[key], f"{call.name}/"
    if len(call.inputs) != len(function.parameters):
        raise FormatError(
            f"node {brief(call.name)} has {plural(len(call.inputs), 'input')}, "
            f"but its function takes {len(function.parameters)}"
        )
    arguments = dict(zip(function.parameters, call.inputs, strict=True))

    def outside(port: Port) -> Port:
        return arguments.get(port.node) or Port(prefix + port.node, port.output)

    def renamed(name: str) -> str:
        return outside(Port(name, 0)).node

    for node in function.nodes.values():
        if node.name not in arguments:
            node = node.rewired(renamed, outside)
            # A constant need not wait, and could not be folded if it did.
            controls = node.controls + call.controls * (node.op != "Const")
            yield from _expanded(evolve(node, controls=controls), library)
    controls = [*call.controls, *map(renamed, function.effects)]
    op = "IdentityN" if function.results else "NoOp"
    yield StoredNode.new(call.name, op, map(outside, function.results), controls)
