"""Turns each outermost frame into a While.

A variable of a loop is `Merge(Enter(start), NextIteration(next))`. A Switch on the loop's LoopCond
sends it on to the body through output 1, or to an Exit through output 0.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from attrs import evolve

from opforge.formats.graphdef.control_flow.frames import frames_of
from opforge.formats.graphdef.control_flow.lowered import (
    Nodes,
    Origins,
    constant,
    identity,
    is_invariant,
    refusal,
    role,
)
from opforge.formats.graphdef.control_flow.outlining import Outliner
from opforge.formats.graphdef.library import StoredFunction
from opforge.formats.graphdef.nodes import Port, StoredNode
from opforge.support.messages import brief, plural
from opforge.support.trees import reachable

_Raiser: TypeAlias = Callable[[StoredFunction], StoredFunction]
"""It raises the branches and loops in a function."""


class _Variable(NamedTuple):
    port: Port
    """As the nodes in the loop read it."""
    start: Port
    next: Port


def without_loops(nodes: Nodes, outliner: Outliner, raise_inner: _Raiser) -> dict[str, StoredNode]:
    """Of a loop's own nodes, each Exit stays, as an Identity."""
    found: dict[str, StoredNode] = {}
    loops: defaultdict[str, dict[str, StoredNode]] = defaultdict(dict)
    frames, origins = frames_of(nodes), Origins(nodes, outliner.cuts)
    for name, frame in frames.items():
        (loops[frame[0]] if frame else found)[name] = nodes[name]
    for frame_name, members in loops.items():
        own = [node for name, node in members.items() if len(frames[name]) == 1]
        loop = _Loop(frame_name, members, own, outliner)
        found |= {node.name: node for node in loop.raised(origins, raise_inner)}
    return found


class _Loop:
    def __init__(
        self, name: str, members: Nodes, own: Sequence[StoredNode], outliner: Outliner
    ) -> None:
        """`own` are the `members` that are in no inner loop."""
        self._outliner = outliner

        def having(wanted: str) -> dict[str, StoredNode]:
            return {node.name: node for node in own if role(node) == wanted}

        self._enters, self._exits, self._steps = map(having, ("Enter", "Exit", "NextIteration"))
        if len(tests := having("LoopCond")) != 1:
            problem = f"the loop {brief(name)} has {plural(len(tests), 'LoopCond')}, but needs 1"
            raise refusal(own[0], problem)
        (self._test,) = tests.values()
        self._merges = {
            name: node
            for name, node in having("Merge").items()
            if any(port.node in self._steps for port in node.inputs)
        }
        ends = self._enters | self._exits | self._steps | self._merges
        self._inner = {name: node for name, node in members.items() if name not in ends}
        self._origins = Origins(self._inner.copy())
        self._switches = {
            name: node
            for name, node in having("Switch").items()
            if self._origins.of(node.inputs[1]).node == self._test.name
        }
        self._check_edges()
        self._read = {port for node in members.values() for port in node.inputs}
        self._inner[self._test.name] = identity(
            self._test, self._test.inputs[0], self._test.controls
        )

    def raised(self, origins: Origins, raise_inner: _Raiser) -> Iterator[StoredNode]:
        """The While, and the nodes around it. `origins` sees the values outside."""
        outside: list[StoredNode] = []
        variables, constants = list(self._variables(outside)), {}
        for port, start, next_ in variables:
            is_fixed = self._origins.of(next_) == port
            if is_fixed and (known := self._outliner.small_constant(start, origins)):
                constants[port] = known
        passed = [variable for variable in variables if variable.port not in constants]
        fixed = [variable for variable in variables if variable.port in constants]
        cond, body = (
            self._outliner.add(raise_inner(function))
            for function in self._functions(passed, fixed, constants)
        )
        # The loop is in any branch that one of its Enters is in.
        controls = [name for enter in self._enters.values() for name in enter.controls]
        controls += [variable.start.node for variable in fixed]
        stem, starts = self._test.name.partition("/LoopCond")[0], [x.start for x in passed]
        loop = self._outliner.caller(stem, "While", starts, controls, cond=cond, body=body)
        yield from [*outside, loop]
        ends = {variable.port: Port(loop.name, index) for index, variable in enumerate(passed)}
        ends |= {variable.port: variable.start for variable in fixed}
        for node in self._exits.values():
            end = ends[self._variable_of(node)]
            yield identity(node, end, [] if end.node == loop.name else [loop.name])

    def _functions(
        self,
        passed: Sequence[_Variable],
        fixed: Sequence[_Variable],
        constants: Mapping[Port, StoredNode],
    ) -> Iterator[StoredFunction]:
        """The condition and the body. Each gets its own copy of the `fixed` variables."""
        closed, parameters = self._outliner.closed, [variable.port for variable in passed]
        flag = self._outliner.flag(self._test.name, Port(self._test.name, 0))
        waiting = [*self._merges.values(), *self._switches.values(), *self._exits.values()]
        effects = [name for node in waiting for name in node.controls]
        head = self._head([self._test.name, *effects]) | {flag.name: flag}
        yield closed("cond", head, parameters, constants, [Port(flag.name, 0)], effects)

        results = [self._in_body(variable.next) for variable in passed]
        awaited = [name for step in self._steps.values() for name in step.controls]
        effects = [x for x in [*awaited, *(y.next.node for y in fixed)] if x not in head]
        body = self._body([*(port.node for port in results), *effects], head)
        yield closed("body", body, parameters, constants, results, effects)

    def _variables(self, outside: list[StoredNode]) -> Iterator[_Variable]:
        """A Merge's value_index is one too, for whose start `outside` gains a Const."""
        for merge in self._merges.values():
            port, enter = Port(merge.name, 0), self._enter_of(Port(merge.name, 0))
            first = merge.inputs.index(Port(enter.name, 0))
            step = self._steps[merge.inputs[1 - first].node]
            yield _Variable(port, enter.inputs[0], step.inputs[0])
            if Port(merge.name, 1) in self._read:
                start, later = (
                    constant(
                        self._outliner.fresh(f"{merge.name}/value_index"), np.array(x, "int32")
                    )
                    for x in (first, 1 - first)
                )
                outside.append(start)
                self._inner[later.name] = later
                yield _Variable(Port(merge.name, 1), Port(start.name, 0), Port(later.name, 0))
        for enter in filter(is_invariant, self._enters.values()):
            yield _Variable(Port(enter.name, 0), enter.inputs[0], Port(enter.name, 0))

    def _enter_of(self, variable: Port) -> StoredNode:
        if (merge := self._merges.get(variable.node)) is None:
            return self._enters[variable.node]
        enters = [self._enters[x.node] for x in merge.inputs if x.node in self._enters]
        if len(merge.inputs) != 2 or not enters or is_invariant(enters[0]):
            raise refusal(merge, "it needs one NextIteration, and one Enter that is not constant")
        return enters[0]

    def _variable_of(self, exit_: StoredNode) -> Port:
        port: Port | None = exit_.inputs[0]
        while port and port.node not in self._switches:
            port = self._origins.source(port)
        if port is None or port.output:
            raise refusal(exit_, "it does not read output 0 of a Switch on the loop's LoopCond")
        if (origin := self._origins.of(port)).node in self._inner:
            raise refusal(exit_, "its value is not one of the loop's variables")
        return origin

    def _check_edges(self) -> None:
        for node in [*self._inner.values(), *self._steps.values(), *self._exits.values()]:
            for name in node.parents:
                is_first_only = name in self._enters and not is_invariant(self._enters[name])
                if is_first_only or name in self._steps:
                    raise refusal(node, f"it needs {brief(name)}, which only a Merge may read")

    def _head(self, roots: Iterable[str]) -> dict[str, StoredNode]:
        """The nodes that run before the loop decides whether to go on."""
        head = self._reached(roots, lambda node: node.parents)
        for node in head.values():
            if node.name in self._switches:
                raise refusal(node, "the loop's condition or an Exit waits for it")
        return head

    def _body(self, roots: Iterable[str], head: Nodes) -> dict[str, StoredNode]:
        """A value of the head is computed again, but what has run need not be waited for."""

        def own(node: StoredNode) -> StoredNode:
            if node.name in self._switches:
                return identity(node, node.inputs[0])
            controls = [x for x in node.controls if x not in head or node.name in head]
            return evolve(node, inputs=list(map(self._in_body, node.inputs)), controls=controls)

        reached = self._reached(roots, lambda node: own(node).parents)
        return {name: own(node) for name, node in reached.items()}

    def _in_body(self, port: Port) -> Port:
        if port.node not in self._switches:
            return port
        if port.output == 0:
            raise refusal(self._switches[port.node], "only an Exit may read its output 0")
        return Port(port.node, 0)

    def _reached(
        self, roots: Iterable[str], parents: Callable[[StoredNode], list[str]]
    ) -> dict[str, StoredNode]:
        inner = self._inner
        names = reachable(roots, lambda name: parents(inner[name]) if name in inner else [])
        return {name: node for name, node in inner.items() if name in names}
