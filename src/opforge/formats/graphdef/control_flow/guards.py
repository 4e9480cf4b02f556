"""Finds the branches that each node is in.

A Switch gives its value to only one of its outputs. A node runs only if all that it reads or waits
for has run, except for a Merge, which needs just one of its inputs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from attrs import evolve

from opforge.formats.graphdef.control_flow.lowered import (
    Nodes,
    Origins,
    check_depth,
    constant,
    identity,
    output_count,
    refusal,
    role,
)
from opforge.formats.graphdef.control_flow.outlining import Outliner, needed
from opforge.formats.graphdef.nodes import Port, StoredNode
from opforge.support.messages import brief


class Choice(NamedTuple):
    """What all the Switches on one value have in common."""

    origin: Port
    ways: int
    is_indexed: bool
    """By an int. Otherwise branch 0 is for False and branch 1 for True."""


class Guard(NamedTuple):
    choice: Choice
    branch: int


Guards: TypeAlias = frozenset[Guard]
"""A node runs if all of its guards hold."""


class Gate(NamedTuple):
    """An output of a Switch."""

    guard: Guard
    predicate: Port


class Guarded:
    """A graph with no loops, in a form in which its branches are easy to take out.

    What can never run is gone. Each output of a Switch is an Identity. Each Merge has one
    output, and one input for each branch of its choice, in their order.
    """

    def __init__(self, nodes: Nodes, wanted: Collection[Port], outliner: Outliner) -> None:
        """A Merge keeps its value_index only if a node reads it, or it is `wanted`."""
        self.nodes: dict[str, StoredNode] = {}
        self.gates: dict[str, Gate] = {}
        self.merges: dict[str, Choice] = {}
        self.ports: dict[Port, Port] = {}
        """What stands for each output of a Switch."""
        self.origins = Origins(self.nodes, outliner.cuts)
        self._outliner, self._inside = outliner, set(nodes)
        self._guards: dict[str, Guards] = {}
        self._running: dict[str, str] = {}
        """For a Switch that is waited for, a node that runs whenever it does."""
        self._after_state: set[str] = set()
        """The nodes that can run, and are stateful or need one that is."""
        self._left_over: dict[str, frozenset[str]] = {}
        """For a node that never runs, those of `_after_state` that still run for its sake."""
        self._read = {port for node in nodes.values() for port in node.inputs}
        self._awaited = {name for node in nodes.values() for name in node.controls}
        self._wanted = wanted
        for node in needed(nodes, nodes).values():
            inputs = [self.ports.get(port, port) for port in node.inputs]
            controls = [self._running.get(name, name) for name in node.controls]
            node = evolve(node, inputs=inputs, controls=controls)
            if role(node) == "Merge":
                self._add_merge(node)
            elif role(node) == "Switch":
                self._add_switch(node)
            else:
                self._add(node)

    def guards(self, name: str) -> Guards:
        return self._guards.get(name, frozenset())

    def can_run(self, name: str) -> bool:
        return name in self.nodes or name not in self._inside

    def _add(self, node: StoredNode, own: Iterable[Guard] = ()) -> None:
        guards = frozenset(own).union(*map(self.guards, node.parents))
        is_possible = len({guard.choice for guard in guards}) == len(guards)
        if is_possible and all(map(self.can_run, node.parents)):
            check_depth(node, len(guards))
            self._keep(node, guards)
        else:
            self._drop(node)

    def _keep(self, node: StoredNode, guards: Guards) -> None:
        self.nodes[node.name], self._guards[node.name] = node, guards
        is_stateful = self._outliner.library.is_stateful(node)
        if is_stateful or not self._after_state.isdisjoint(node.parents):
            self._after_state.add(node.name)

    def _drop(self, node: StoredNode) -> None:
        running = frozenset(self._after_state.intersection(node.parents))
        self._left_over[node.name] = running | self._left_by(node)

    def _left_by(self, node: StoredNode) -> frozenset[str]:
        return frozenset().union(*(self._left_over.get(name, ()) for name in node.parents))

    def _add_switch(self, node: StoredNode) -> None:
        (value, predicate), fresh = node.inputs, self._outliner.fresh
        choice = Choice(self.origins.of(predicate), output_count(node), node.op == "_SwitchN")
        self._outliner.spend(choice.ways)
        taken = self._taken(choice, predicate)
        if node.name in self._awaited:
            name = self._running[node.name] = fresh(f"{node.name}/ran")
            self._inside.add(name)
            self._add(StoredNode.new(name, "NoOp", [], node.parents))
        for branch in range(choice.ways):
            name = fresh(f"{node.name}/output_{branch}") if branch else node.name
            self.ports[Port(node.name, branch)] = Port(name, 0)
            self._inside.add(name)
            gate = evolve(identity(node, value, [*node.controls, predicate.node]), name=name)
            if taken is None:
                self.gates[name] = Gate(Guard(choice, branch), predicate)
                self._add(gate, [Guard(choice, branch)])
            elif taken == branch:
                self._add(gate)
            else:
                self._drop(gate)

    def _taken(self, choice: Choice, predicate: Port) -> int | None:
        """The branch that a constant predicate picks. An invalid one is for the If to refuse."""
        node = self._outliner.small_constant(predicate, self.origins)
        value = node.attr("value") if node else None
        dtype = "int32" if choice.is_indexed else "bool"
        if not isinstance(value, np.ndarray) or value.ndim or value.dtype != dtype:
            return None
        return int(value) if 0 <= int(value) < choice.ways else choice.ways - 1

    def _add_merge(self, node: StoredNode) -> None:
        inputs = {index: x for index, x in enumerate(node.inputs) if self.can_run(x.node)}
        if not inputs:
            self._drop(node)
            return
        # An Assert on the way into a branch runs even if the branch never does.
        scopes = [self.guards(port.node) for port in inputs.values()]
        left = [x for x in sorted(self._left_by(node)) if any(map(self.guards(x).issubset, scopes))]
        node = evolve(node, controls=[*filter(self.can_run, node.controls), *left])
        if not (Port(node.name, 1) in self._read or Port(node.name, 1) in self._wanted):
            self._join(node, list(inputs.values()))
            return
        fresh, indices = self._outliner.fresh, []
        for index, port in inputs.items():
            indices.append(Port(fresh(f"{node.name}/index_{index}"), 0))
            self._add(constant(indices[-1].node, np.array(index, np.int32), [port.node]))
        parts = Port(fresh(f"{node.name}/output"), 0), Port(fresh(f"{node.name}/value_index"), 0)
        self._join(evolve(node, name=parts[0].node), list(inputs.values()), node)
        self._join(StoredNode.new(parts[1].node, "Merge"), indices, node)
        self._add(StoredNode.new(node.name, "IdentityN", parts))

    def _join(
        self, merge: StoredNode, inputs: Sequence[Port], blamed: StoredNode | None = None
    ) -> None:
        """Add a Merge of these inputs, after one for each branch that has several of them."""
        blamed = blamed or merge
        if len(inputs) == 1:
            node, scopes = identity(merge, inputs[0], merge.controls), [self.guards(inputs[0].node)]
            outer = set(scopes)
        else:
            choice, branches = self._split(inputs, blamed)
            node = evolve(merge, inputs=[])
            for ports in branches:
                if len(ports) > 1:
                    name = self._outliner.fresh(f"{merge.name}/part")
                    self._join(evolve(merge, name=name, controls=[]), ports, blamed)
                node.inputs.append(Port(name, 0) if len(ports) > 1 else ports[0])
            scopes = [self.guards(port.node) for port in node.inputs]
            outer = {guards - {Guard(choice, branch)} for branch, guards in enumerate(scopes)}
            if len(outer) > 1:
                raise refusal(blamed, "it is possible that none of its inputs has a value")
            self.merges[merge.name] = choice
        for name in merge.controls:
            if not any(self.guards(name) <= scope for scope in scopes):
                raise refusal(blamed, f"it waits for {brief(name)}, which is in another branch")
        self._keep(node, outer.pop())

    def _split(self, inputs: Sequence[Port], merge: StoredNode) -> tuple[Choice, list[list[Port]]]:
        """The choice that tells the inputs apart, and the inputs in each of its branches."""
        found: defaultdict[Choice, defaultdict[int, list[Port]]]
        found = defaultdict(lambda: defaultdict(list))
        for port in inputs:
            for choice, branch in self.guards(port.node):
                found[choice][branch].append(port)
        for choice, branches in sorted(found.items()):
            if len(branches) > 1 and sum(map(len, branches.values())) == len(inputs):
                if len(branches) < choice.ways:
                    raise refusal(merge, "it is possible that none of its inputs has a value")
                return choice, [branches[branch] for branch in range(choice.ways)]
        raise refusal(merge, "its inputs are not the branches of one predicate")
