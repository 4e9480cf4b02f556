"""Moves the nodes of a branch or a loop into functions, and makes the node that calls them."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from attrs import evolve

from opforge.data.dtypes import DType, as_dtype
from opforge.data.shapes import Shape
from opforge.defs.values import Func
from opforge.formats.graphdef.control_flow.lowered import Nodes, Origins, is_a, refusal
from opforge.formats.graphdef.library import Library, StoredFunction
from opforge.formats.graphdef.nodes import Port, StoredNode
from opforge.formats.ordering import in_order
from opforge.formats.request import BYTES_PER_NODE, Budget

_MAX_COPIED_BYTES = 1024


class Outliner:
    """One serves a graph and all the functions that come out of it."""

    def __init__(
        self, library: Library, budget: Budget, names: Iterable[str], cuts: Collection[Port] = ()
    ) -> None:
        self.library, self.cuts, self._budget = library, cuts, budget
        self.pinned: set[Port] = set()
        """The values whose constant data has been built in, so that a feed would be ignored."""
        self.moved: set[str] = set()
        """The nodes that are now in a function."""
        self._names, self._serials = set(names), itertools.count(1)
        self._stateful: set[str] = set()
        self._stateful_functions: set[str] = set()

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._names:
            name = f"{stem}_{next(self._serials)}"
        self._names.add(name)
        return name

    def spend(self, count: int) -> None:
        """Branches may share nodes, so their copies can far outnumber the file's."""
        self._budget.spend(BYTES_PER_NODE * count, "the nodes of its branches and loops")

    def small_constant(self, port: Port, origins: Origins) -> StoredNode | None:
        """A flag, an axis or a shape, which must be known wherever it is read. It gets pinned."""
        node = origins.constant(port)
        dtype = node.attr("dtype") if node and "dtype" in node.attr_names else None
        if not (node and isinstance(dtype, DType) and dtype.kind in ("bool", "int")):
            return None
        if node.attr_bytes("value") > _MAX_COPIED_BYTES:
            return None
        link: Port | None = port
        while link and link not in self.pinned:
            self.pinned.add(link)
            link = origins.source(link)
        return node

    def closed(
        self,
        name: str,
        nodes: Nodes,
        parameters: Sequence[Port],
        constants: Mapping[Port, StoredNode],
        results: Sequence[Port],
        effects: Iterable[str],
    ) -> StoredFunction:
        """What `nodes` read from outside is in `constants` or `parameters`.

        The caller is to wait for whatever they wait for outside.
        """
        self.spend(len(nodes) + len(parameters) + len(constants))
        self.moved.update(nodes)
        names = {port: self.fresh(f"{port.node}/input") for port in [*parameters, *constants]}
        body = {names[port]: StoredNode.new(names[port], "Placeholder") for port in parameters}
        body |= {names[x]: evolve(y, name=names[x], controls=[]) for x, y in constants.items()}
        slots = [names[port] for port in parameters]

        def inside(port: Port) -> Port:
            return Port(names[port], 0) if port in names else port

        for node in nodes.values():
            controls = [control for control in node.controls if control in nodes]
            body[node.name] = evolve(node, inputs=list(map(inside, node.inputs)), controls=controls)
        effects = [effect for effect in effects if effect in nodes]
        return StoredFunction(name, body, slots, list(map(inside, results)), effects)

    def add(self, function: StoredFunction) -> Func:
        roots = [*function.parameters, *(x.node for x in function.results), *function.effects]
        nodes = self.settled(_with_constants_in_sight(function.nodes), roots)
        idle = _idle(nodes)
        effects = [name for name in dict.fromkeys(function.effects) if name not in idle]
        func = Func(self.library.add(function._replace(nodes=nodes, effects=effects)))
        if any(map(self.library.is_stateful, nodes.values())):
            self._stateful_functions.add(func.name)
        return func

    def settled(self, nodes: Nodes, roots: Iterable[str]) -> dict[str, StoredNode]:
        """What the roots need, in order, without the edges that only kept nodes in a branch."""
        nodes = needed(nodes, roots := list(roots))
        idle = _idle(nodes)
        for name, node in nodes.items():
            controls = [control for control in dict.fromkeys(node.controls) if control not in idle]
            nodes[name] = evolve(node, controls=controls)
        nodes = needed(nodes, roots)
        for node in filter(self.library.is_stateful, nodes.values()):
            if node.name in self._stateful:
                raise refusal(node, "it has state, and would have to run in two places")
            self._stateful.add(node.name)
        return nodes

    def caller(
        self,
        stem: str,
        op: str,
        inputs: Iterable[Port],
        controls: Iterable[str],
        **attrs: Any,
    ) -> StoredNode:
        """The types of its arguments and results are left to its inputs and its functions."""
        node = StoredNode.new(self.fresh(f"{stem}/{op}"), op, inputs, controls, **attrs)
        is_stateful = any(func.name in self._stateful_functions for func in node.funcs)
        return node if is_stateful else evolve(node, op=f"Stateless{op}")

    def flag(self, stem: str, source: Port, controls: Iterable[str] = ()) -> StoredNode:
        """If and While take any tensor as a condition, but Switch takes only one bool."""
        name = self.fresh(f"{stem}/predicate")
        return StoredNode.new(
            name, "EnsureShape", [source], controls, T=as_dtype("bool"), shape=Shape([])
        )


def needed(nodes: Nodes, roots: Iterable[str]) -> dict[str, StoredNode]:
    def parents(name: str) -> list[str]:
        return [parent for parent in nodes[name].parents if parent in nodes]

    return {name: nodes[name] for name in in_order((x for x in roots if x in nodes), parents)}


def _idle(nodes: Nodes) -> set[str]:
    """Those that there is no point in waiting for. `nodes` are in order."""
    idle: set[str] = set()
    for node in nodes.values():
        does_nothing = is_a(node, "Placeholder", "Const", "Identity", "NoOp")
        if does_nothing and idle.issuperset(node.parents):
            idle.add(node.name)
    return idle


def _with_constants_in_sight(nodes: Nodes) -> Nodes:
    """A shape rule gets the data of a Const, but not that of its Identity."""
    origins, found = Origins(nodes), {}
    for node in needed(nodes, nodes).values():
        hidden = [x for x in node.inputs if origins.source(x) and origins.constant(x)]
        inputs = [origins.of(x) if origins.constant(x) else x for x in node.inputs]
        controls = node.controls + [port.node for port in hidden]
        found[node.name] = evolve(node, inputs=inputs, controls=controls)
    return found
