"""Turns Merges, and the nodes that only their branches run, into If and Case."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from attrs import evolve

from opforge.defs.values import Func
from opforge.errors import FormatError
from opforge.formats.graphdef.control_flow.guards import Choice, Guarded, Guards
from opforge.formats.graphdef.control_flow.lowered import Nodes, check_depth, constant, identity
from opforge.formats.graphdef.control_flow.outlining import Outliner
from opforge.formats.graphdef.library import StoredFunction
from opforge.formats.graphdef.nodes import Port, StoredNode
from opforge.formats.ordering import in_order

_ENTANGLED = "branches that share a stateful op need each other's results"


class Branches:
    def __init__(self, graph: Guarded, outliner: Outliner) -> None:
        self._graph, self._outliner = graph, outliner

    def raised(self, nodes: Nodes, roots: Sequence[str], depth: int = 0) -> dict[str, StoredNode]:
        """What the roots need of `nodes`, with an Identity of an If's result for each Merge."""
        try:
            groups = self._groups(nodes, roots, lambda node: True)
        except FormatError:
            # Two conds share nodes, and one feeds the other. So each gets its own copies.
            groups = self._groups(nodes, roots, self._outliner.library.is_stateful)
        found: dict[str, StoredNode] = {}
        for group in groups:
            is_cond = group[0].name in self._graph.merges
            found |= {x.name: x for x in (self._cond(group, nodes, depth) if is_cond else group)}
        return found

    def checked(self, gate: StoredNode) -> list[StoredNode]:
        """An output of a Switch that no Merge follows. It fails if its branch is not taken."""
        (choice, taken), predicate = self._graph.gates[gate.name]
        text = f"{gate.name!r} has no value, since its Switch took another branch"
        false, message, failure = (self._outliner.fresh(f"{gate.name}/check") for _ in range(3))
        nodes = [constant(false, np.array(False)), constant(message, np.array(text, object))]
        inputs = Port(false, 0), Port(message, 0)
        nodes.append(StoredNode.new(failure, "Assert", inputs, T=(nodes[1].attr("dtype"),)))
        passing, failing = (
            self._outliner.add(StoredFunction("check", {x.name: x for x in nodes}, [], [], effects))
            for effects in ([], [failure])
        )
        funcs = [passing if branch == taken else failing for branch in range(choice.ways)]
        added = self._choosing(gate.name, choice, predicate, [], [], funcs)
        return [*added, evolve(gate, controls=[*gate.controls, added[-1].name])]

    def _groups(
        self, nodes: Nodes, roots: Sequence[str], binds: Callable[[StoredNode], bool]
    ) -> list[list[StoredNode]]:
        """The nodes outside all branches, in order. Each is alone, but for the Merges of one If.

        Two Merges are of one If if their branches share a node that `binds` them.
        """
        owners: dict[tuple[str, Choice, Guards], str] = {}
        needs: dict[str, list[str]] = {}
        leaders: dict[str, str] = {}

        def leader(name: str) -> str:
            while (above := leaders.get(name, name)) != name:
                leaders[name] = leaders.get(above, above)
                name = above
            return name

        def around(merge: str) -> list[str]:
            """What its branches need from outside, and no other Merge of its If has named."""
            choice, scope, outside = self._graph.merges[merge], self._graph.guards(merge), []

            def parents(name: str) -> list[str]:
                if not self._is_inside(name, nodes, scope):
                    outside.append(name)
                    return []
                owner = owners.setdefault((name, choice, scope), merge)
                if owner != merge and binds(nodes[name]):
                    leaders[leader(merge)] = leader(owner)
                    return []
                self._outliner.spend(owner != merge)
                return nodes[name].parents

            in_order(nodes[merge].parents, parents)
            return outside

        def needed_by(name: str) -> list[str]:
            parents = around(name) if name in self._graph.merges else nodes[name].parents
            needs[name] = [parent for parent in parents if parent in nodes]
            return needs[name]

        groups = defaultdict(list)
        for name in in_order([root for root in roots if root in nodes], needed_by):
            groups[leader(name)].append(nodes[name])

        def groups_before(name: str) -> list[str]:
            return [leader(parent) for node in groups[name] for parent in needs[node.name]]

        return [groups[name] for name in in_order(groups, groups_before, problem=_ENTANGLED)]

    def _cond(self, merges: Sequence[StoredNode], nodes: Nodes, depth: int) -> Iterator[StoredNode]:
        graph, outliner, first = self._graph, self._outliner, merges[0]
        check_depth(first, depth + 1)
        choice, scope = graph.merges[first.name], graph.guards(first.name)
        awaited = [
            x for merge in merges for x in merge.controls if self._is_inside(x, nodes, scope)
        ]
        branches, predicates = [], []
        for branch in range(choice.ways):
            results = [merge.inputs[branch] for merge in merges]
            effects = [x for x in awaited if graph.guards(x) <= graph.guards(results[0].node)]
            roots = [*(port.node for port in results), *effects]
            members = self._members(roots, nodes, scope)
            gates = (graph.gates[name] for name in members if name in graph.gates)
            predicates += [gate.predicate for gate in gates if gate.guard.choice == choice]
            branches.append((self.raised(members, roots, depth + 1), results, effects))

        captured: dict[Port, StoredNode | None] = {}
        controls = []
        for body, results, _ in branches:
            for port in [*(x for node in body.values() for x in node.inputs), *results]:
                if port.node not in body and port not in captured:
                    captured[port] = outliner.small_constant(port, graph.origins)
            controls += [x for node in body.values() for x in node.controls if x not in body]
        constants = {port: node for port, node in captured.items() if node}
        arguments = [port for port in captured if port not in constants]
        controls += [port.node for port in constants]
        names = ["if_false", "if_true"] if not choice.is_indexed else ["case"] * choice.ways
        funcs = [
            outliner.add(outliner.closed(name, body, arguments, constants, results, effects))
            for name, (body, results, effects) in zip(names, branches, strict=True)
        ]
        predicate = predicates[0]
        while self._is_inside(predicate.node, nodes, scope):
            predicate = graph.origins.source(predicate) or choice.origin
        added = self._choosing(first.name, choice, predicate, arguments, controls, funcs)
        yield from added
        for index, merge in enumerate(merges):
            controls = [x for x in merge.controls if not self._is_inside(x, nodes, scope)]
            yield identity(merge, Port(added[-1].name, index), controls)

    def _choosing(
        self,
        stem: str,
        choice: Choice,
        predicate: Port,
        arguments: Sequence[Port],
        controls: Iterable[str],
        funcs: Sequence[Func],
    ) -> list[StoredNode]:
        """The last is the If or the Case."""
        caller = self._outliner.caller
        if choice.is_indexed:
            return [caller(stem, "Case", [predicate, *arguments], controls, branches=tuple(funcs))]
        flag = self._outliner.flag(stem, predicate)
        inputs = [Port(flag.name, 0), *arguments]
        attrs = {"Tcond": flag.attr("T"), "else_branch": funcs[0], "then_branch": funcs[1]}
        return [flag, caller(stem, "If", inputs, controls, **attrs)]

    def _members(self, roots: Sequence[str], nodes: Nodes, scope: Guards) -> Nodes:
        def inside(names: Iterable[str]) -> list[str]:
            return [name for name in names if self._is_inside(name, nodes, scope)]

        return {x: nodes[x] for x in in_order(inside(roots), lambda x: inside(nodes[x].parents))}

    def _is_inside(self, name: str, nodes: Nodes, scope: Guards) -> bool:
        """Whether it may not run, even where a Merge with the guards `scope` does."""
        return name in nodes and not self._graph.guards(name) <= scope
