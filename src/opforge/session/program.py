"""A request made ready to run: optimised, planned, and able to say which node is at fault."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from opforge.dispatch.launcher import Launcher
from opforge.graph.graph import Graph
from opforge.graph.node import Node
from opforge.optimiser.passes import optimise
from opforge.optimiser.request import REWRITING_PASSES, Request, Rewritten
from opforge.session.instances import Instances
from opforge.session.plan import MadeNodeFailed, Plan, Step, needed


class Program:
    def __init__(
        self, graph: Graph, request: Request, passes: Collection[str], instances: Instances
    ) -> None:
        self._graph, self._request, self._instances = graph, request, instances
        self._rewritten: Rewritten | None = None
        if any(name in passes for name in REWRITING_PASSES):
            nodes = needed(request.fetches, request.targets, set(request.fed))
            self._rewritten = optimise(request, nodes, passes)
        if self._rewritten is None:
            self.plan = Plan(*request, instances.of_node, instances.of_constant)
        else:
            # By name, since a plan that spans devices runs copies of the nodes.
            made = {(node.name, node.op) for node in self._rewritten.made}
            self.plan = Plan(
                *self._rewritten.request,
                self._launcher,
                instances.of_constant,
                lambda node: (node.name, node.op) in made,
            )
        self.allocates = any(step.launcher.kernel.is_class for step in self.plan.steps)
        """Whether any kernel may ask for a buffer."""

    @property
    def is_current(self) -> bool:
        return self.plan.is_current and (not self._rewritten or self._rewritten.is_current())

    def run(self, feeds: Sequence[Any], steps: Iterable[Step]) -> list[Any]:
        try:
            return self.plan.run(feeds, steps)
        except MadeNodeFailed as caught:
            failure = caught
        self._replay(failure, feeds)
        node = self._graph.node(failure.node.name)
        failure.error.add_note(
            f"The optimiser ran it, and some nodes before it, as {failure.node.op.name}. "
            "Session(graph, optimise=False) runs them one by one"
        )
        raise failure.error.blame(node.op.name, node.name, node.made_at)

    def _launcher(self, node: Node) -> Launcher:
        assert self._rewritten
        if node in self._rewritten.made:
            return self._instances.of_made(node)
        return self._instances.of_node(self._graph.node(node.name))

    def _replay(self, failure: MadeNodeFailed, feeds: Sequence[Any]) -> None:
        """Run the user's nodes that the failed one stands for, so that the right one raises."""
        assert self._rewritten
        fed = dict(zip(self._request.fed, feeds, strict=True))
        twins = self._rewritten.made.get(failure.node, ())
        for twin, array in zip(twins, failure.inputs, strict=False):
            if twin:
                name, index = twin
                fed.setdefault(self._graph.node(name).outputs[index], array)
        targets = [self._graph.node(failure.node.name)]
        if all(map(self._rewritten.is_pure, needed((), targets, fed))):
            plan = Plan((), targets, list(fed), self._instances.of_node)
            plan.run(list(fed.values()), plan.steps)
