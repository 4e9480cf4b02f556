"""Runs a graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from opforge.data.libraries import NO_DEVICE, device_scope
from opforge.dispatch.buffers import Pool, active_pool
from opforge.errors import ValidationError
from opforge.graph.builtins import Placeholder
from opforge.graph.graph import Graph
from opforge.graph.node import Node, Value
from opforge.optimiser.request import PASSES, Request, chosen_passes
from opforge.session.bodies import Plans, active_plans
from opforge.session.explaining import explain
from opforge.session.feeds import Feed, NamedSizes
from opforge.session.instances import Instances
from opforge.session.plan import Step
from opforge.session.program import Program
from opforge.support import trees
from opforge.support.caching import remember
from opforge.support.messages import brief
from opforge.support.scope import active_scope, contained

_MAX_PLANS = 64


class Session:
    """Runs the nodes of a graph that some fetches need. Any number of threads may share it.

    It optimises its plans, never the graph, and leaves out the passes that `without` names.
    """

    def __init__(
        self,
        graph: Graph | None = None,
        *,
        optimise: bool = True,
        without: str | Iterable[str] = (),
    ) -> None:
        if graph is None and (scope := active_scope.get()):
            graph = scope.graph
        if not isinstance(graph, Graph):
            raise ValidationError(f"a Session needs a Graph, not {brief(graph)}")
        self.graph = graph
        self._passes = chosen_passes(optimise, without)
        self._programs: dict[Request, Program] = {}
        self._named: dict[str, Value | Node] = {}
        self._feeds: dict[Any, Feed] = {}
        self._instances = Instances()
        self._bodies = Plans(self._passes)
        self._idle_pools: list[Pool] = []

    def run(self, fetches: Any, feeds: Mapping[Any, Any] | None = None, targets: Any = ()) -> Any:
        """Compute `fetches`: values or their names, singly or in lists, tuples and dicts.

        `feeds` gives data for placeholders, or for any other value. `targets` are nodes to run
        for their effects alone. A node among the fetches is run too, and gives None.
        """
        return self._run(fetches, feeds, targets, lambda steps: steps)

    def explain(self, fetches: Any, feeds: Any = (), targets: Any = ()) -> str:
        """The plan of such a run, as a table with the kernel that was chosen for each node.

        `feeds` needs no data and may be a list. Placeholders count as fed in any case.
        """
        _, values, nodes = self._read_fetches(fetches, targets)
        keys = feeds if isinstance(feeds, Mapping) else trees.leaves(feeds)
        fed = [*map(self._feedable, keys)]
        fed += [node.outputs[0] for node in self.graph if node.op is Placeholder]
        program = self._program(Request(values, nodes, tuple(dict.fromkeys(fed))))
        return explain(program.plan.steps)

    @contained
    def _run(
        self,
        fetches: Any,
        feeds: Mapping[Any, Any] | None,
        targets: Any,
        watch: Callable[[Iterable[Step]], Iterable[Step]],
    ) -> Any:
        items, values, nodes = self._read_fetches(fetches, targets)
        fed = self._read_feeds({} if feeds is None else feeds)
        program = self._program(Request(values, nodes, tuple(fed)))
        data, steps = list(fed.values()), watch(program.plan.steps)
        active_scope.set(None)
        active_plans.set(self._bodies)
        if program.allocates and "buffers" in self._passes:
            arrays = iter(self._run_with_pool(program, data, steps))
        else:
            arrays = iter(program.run(data, steps))
        results = (next(arrays) if isinstance(item, Value) else None for item in items)
        return trees.map_leaves(lambda _: next(results), fetches)

    def _read_fetches(
        self, fetches: Any, targets: Any
    ) -> tuple[list[Value | Node], tuple[Value, ...], tuple[Node, ...]]:
        """All that is fetched, the values among that, and the nodes to run for their effects."""
        items = [self._find(leaf) for leaf in trees.leaves(fetches)]
        nodes = [item for item in items if isinstance(item, Node)]
        nodes += [self.graph.own_node(self._find(leaf)) for leaf in trees.leaves(targets)]
        return items, tuple([item for item in items if isinstance(item, Value)]), tuple(nodes)

    def _feedable(self, key: Any) -> Value:
        value = self._find(key)
        if isinstance(value, Node):
            raise ValidationError(f"only a value can be fed, not {value!r}")
        return value

    def _find(self, key: Any) -> Value | Node:
        if not isinstance(key, str):
            self.graph.own_node(key)
            return key  # type: ignore[no-any-return]
        if (found := self._named.get(key)) is not None:
            return found
        is_node = key in self.graph and not self.graph.node(key).outputs
        return remember(self._named, key, (self.graph.node if is_node else self.graph.value)(key))

    def _read_feeds(self, feeds: Mapping[Any, Any]) -> dict[Value, Any]:
        if not isinstance(feeds, Mapping):
            raise ValidationError(
                f"feeds is a dict from values or names to data, not {brief(feeds)}"
            )
        fed: dict[Value, Any] = {}
        named_sizes: NamedSizes = {}
        for key, data in feeds.items():
            feed = self._feeds.get(key) or remember(self._feeds, key, Feed(self._feedable(key)))
            value = feed.value
            try:
                if value in fed:
                    raise ValidationError("it is given twice")
                fed[value] = feed.read(data, named_sizes)
            except ValidationError as error:
                raise ValidationError(f"feed for {value.name!r}: {error}") from None
        return fed

    def _program(self, request: Request) -> Program:
        program = self._programs.get(request)
        if program is None or not program.is_current:
            fresh = self._plan(request)
            if program is not None:
                self._programs.pop(request, None)
            program = remember(self._programs, request, fresh, _MAX_PLANS)
        return program

    @contained
    def _plan(self, request: Request) -> Program:
        # The caller's scopes are not for the optimiser's nodes.
        active_scope.set(None)
        device_scope.set(NO_DEVICE)
        return Program(self.graph, request, self._passes, self._instances)

    def _run_with_pool(self, program: Program, feeds: list[Any], steps: Iterable[Step]) -> Any:
        try:
            pool = self._idle_pools.pop()
        except IndexError:
            pool = Pool()

        active_pool.set(pool)
        try:
            return program.run(feeds, steps)
        finally:
            pool.end_run()
            self._idle_pools.append(pool)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Let go of the plans, their buffers and the kernels' instances."""
        self._programs.clear()
        self._idle_pools.clear()
        self._instances.clear()
        self._bodies = Plans(self._passes)

    def __reduce__(self) -> tuple[Any, ...]:
        without = [name for name in PASSES if name not in self._passes]
        return functools.partial(Session, without=without), (self.graph,)
