"""Runs the graph of a function, as a plan of the Session that has called it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from opforge.data import operators
from opforge.data.handles import Handle
from opforge.data.libraries import NO_DEVICE, device_scope
from opforge.graph.graph import Graph
from opforge.graph.node import Node, Value
from opforge.optimiser.request import PASSES, Request
from opforge.session.instances import Instances
from opforge.session.program import Program
from opforge.support.scope import contained


class Body:
    def __init__(
        self,
        graph: Graph,
        inputs: tuple[Value, ...],
        outputs: Sequence[Value],
        effects: tuple[Node, ...],
    ) -> None:
        # A plan copies a feed that it fetches, which a loop cannot afford at each step.
        positions = {value: position for position, value in enumerate(inputs)}
        self._passed = {
            index: positions[source]
            for index, source in enumerate(map(_source, outputs))
            if source in positions
        }
        """For each result that is just an argument, the position of that."""
        fetches = [y for index, y in enumerate(outputs) if index not in self._passed]
        self.graph, self.request = graph, Request(tuple(fetches), effects, inputs)

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        """The results share no memory with the arguments, but a read-only one may come back."""
        program = (active_plans.get() or _OUTSIDE_SESSIONS).of(self)
        results = program.run(arrays, program.plan.steps)
        for index, position in self._passed.items():
            array = arrays[position]
            is_safe = isinstance(array, Handle) or not array.flags.writeable
            results.insert(index, array if is_safe else array.copy())
        return results


class Plans:
    """Those of the bodies that one Session has run, so that their kernels' state is its own."""

    def __init__(self, passes: Collection[str]) -> None:
        self._passes = passes
        self._made: WeakKeyDictionary[Body, tuple[Program | None, Instances]] = WeakKeyDictionary()

    def of(self, body: Body) -> Program:
        program, instances = self._made.get(body) or self._made.setdefault(
            body, (None, Instances())
        )
        if program is None or not program.is_current:
            program = self._plan(body, instances)
            self._made[body] = program, instances
        return program

    @contained
    def _plan(self, body: Body, instances: Instances) -> Program:
        device_scope.set(NO_DEVICE)
        return Program(body.graph, body.request, self._passes, instances)


def _source(value: Value) -> Value:
    identities = operators.filling(["identity"])
    while value.node.op in identities and not value.node.control_inputs:
        value = value.node.inputs[0]
    return value


active_plans: ContextVar[Plans | None] = ContextVar("active_plans", default=None)
_OUTSIDE_SESSIONS = Plans(frozenset(PASSES))
