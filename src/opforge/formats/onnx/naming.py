"""Copies what a model needs out of the converters' graph, under the model's own names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from opforge.errors import FormatError, ValidationError
from opforge.formats.storable import check_storable
from opforge.graph.builtins import Placeholder
from opforge.graph.graph import Graph, check_name
from opforge.graph.node import Node, Value, ancestors
from opforge.support.location import Location
from opforge.support.messages import brief, shorten

_INDEX = re.compile(r":[0-9]{1,9}\Z")


class Names:
    """Makes up names that differ from each other, and from those that are reserved."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self._counts: dict[str, int] = {}

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


def named_copy(
    terminals: Mapping[str, Value],
    others: Mapping[str, Value],
    stems: Mapping[Node, str],
    made_at: Location,
) -> Graph:
    """A graph of the inputs and outputs in `terminals`, and of all that they need.

    Values keep their names in `others` where they can. Nodes in between are named after `stems`.
    """
    roots = dict.fromkeys(value.node for value in terminals.values())
    # Unused outputs are what a graph's results are known by, so they stay in the model's order.
    inner = ancestors([x.node for node in roots for x in node.inputs], _producers)
    sources = [node for node in roots if node.op is Placeholder]
    nodes = dict.fromkeys([*sources, *inner, *roots])
    check_storable(nodes)
    chosen = {value: name for name, value in terminals.items()}
    # "a:0" means the first output of a node "a", so no node may be called that.
    blocked = {_INDEX.sub("", name) for name in (*terminals, *others) if _INDEX.search(name)}
    for name, value in others.items():
        if name not in terminals:
            chosen.setdefault(value, name)
    names, graph = Names([*terminals, *others, *blocked]), Graph()
    copies: dict[Node, Node] = {}
    for node in nodes:
        name = chosen.get(node.outputs[0], "") if len(node.outputs) == 1 else ""
        if name in blocked or not _is_valid(name):
            name = names.fresh(tidy(f"{stems.get(node) or name}/{node.op.name}"))
        inputs = [copies[value.node].outputs[value.index] for value in node.inputs]
        absent = node.binding.inputs.absent
        copies[node] = graph.add_node(
            node.op, inputs, node.attrs, name, absent=absent, label=node.label, made_at=made_at
        )
    for value, name in chosen.items():
        if value.node in copies and copies[value.node].name != name:
            try:
                graph.add_alias(name, copies[value.node].outputs[value.index])
            except ValidationError:
                raise FormatError(f"the name {brief(name)} cannot be kept") from None
    return graph


def _producers(node: Node) -> list[Node]:
    return [value.node for value in node.inputs]


def _is_valid(name: str) -> bool:
    try:
        check_name(name)
    except ValidationError:
        return False
    return True


def tidy(name: str) -> str:
    return "".join(c if c.isprintable() and c not in "^:>" else "_" for c in shorten(name, 300))
