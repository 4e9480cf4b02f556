"""Runs a graph."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Self

from opforge import trees
from opforge.caching import remember
from opforge.dispatch.launcher import Launcher
from opforge.dtypes import DType
from opforge.errors import ValidationError
from opforge.messages import brief
from opforge.runtime.call import Operand
from opforge.runtime.graph import Graph
from opforge.runtime.node import Node, Value
from opforge.runtime.plan import Plan
from opforge.runtime.steps import Step
from opforge.scope import active_scope
from opforge.shapes import Shape

_MAX_PLANS = 64


class Session:
    """Runs the nodes of a graph that some fetches need. Any number of threads may share it."""

    def __init__(self, graph: Graph | None = None) -> None:
        if graph is None and (scope := active_scope.get()):
            graph = scope.graph
        if not isinstance(graph, Graph):
            raise ValidationError(f"a Session needs a Graph, not {brief(graph)}")
        self.graph = graph
        self._plans: dict[Hashable, Plan] = {}
        self._instances: dict[Node, Launcher] = {}
        self._constructing = threading.RLock()

    def run(self, fetches: Any, feeds: Mapping[Any, Any] | None = None, targets: Any = ()) -> Any:
        """Compute `fetches`: values or their names, singly or in lists, tuples and dicts.

        `feeds` gives data for placeholders, or for any other value. `targets` are nodes to run
        for their effects alone. A node among the fetches is run too, and gives None.
        """
        return self._run(fetches, feeds, targets, lambda steps: steps)

    def _run(
        self,
        fetches: Any,
        feeds: Mapping[Any, Any] | None,
        targets: Any,
        watch: Callable[[Iterable[Step]], Iterable[Step]],
    ) -> Any:
        items = [self._find(leaf) for leaf in trees.leaves(fetches)]
        values = tuple([item for item in items if isinstance(item, Value)])
        nodes = [item for item in items if isinstance(item, Node)]
        nodes += [self.graph.own_node(self._find(leaf)) for leaf in trees.leaves(targets)]
        fed = self._read_feeds({} if feeds is None else feeds)
        token = active_scope.set(None)
        try:
            plan = self._plan(values, tuple(nodes), tuple(fed))
            arrays = iter(plan.run(list(fed.values()), watch(plan.steps)))
        finally:
            active_scope.reset(token)
        results = (next(arrays) if isinstance(item, Value) else None for item in items)
        return trees.map_leaves(lambda _: next(results), fetches)

    def _find(self, key: Any) -> Value | Node:
        if not isinstance(key, str):
            self.graph.own_node(key)
            return key  # type: ignore[no-any-return]
        if key in self.graph and not self.graph.node(key).outputs:
            return self.graph.node(key)
        return self.graph.value(key)

    def _read_feeds(self, feeds: Mapping[Any, Any]) -> dict[Value, Any]:
        if not isinstance(feeds, Mapping):
            raise ValidationError(
                f"feeds is a dict from values or names to data, not {brief(feeds)}"
            )
        fed = {}
        for key, data in feeds.items():
            value = self._find(key)
            if isinstance(value, Node):
                raise ValidationError(f"only a value can be fed, not {value!r}")
            try:
                if value in fed:
                    raise ValidationError("it is given twice")
                if value.node.is_pinned:
                    raise ValidationError(
                        "other nodes, such as gradients, were built for this constant's data. "
                        "Make it a placeholder to vary it"
                    )
                fed[value] = _read_feed(value, data)
            except ValidationError as error:
                raise ValidationError(f"feed for {value.name!r}: {error}") from None
        return fed

    def _plan(
        self, fetches: tuple[Value, ...], targets: tuple[Node, ...], fed: tuple[Value, ...]
    ) -> Plan:
        key = fetches, targets, fed
        plan = self._plans.get(key)
        if plan is None or not plan.is_current:
            self._plans.pop(key, None)
            plan = remember(self._plans, key, Plan(*key, self._launcher), _MAX_PLANS)
        return plan

    def _launcher(self, node: Node) -> Launcher:
        kernel = node.op.select(node.binding, node.device, node.label)
        if not kernel.is_class:
            return node.op.kernel_table.launcher(kernel, node.binding, node.device)
        # An instance may keep state, so each node has its own, and keeps it from plan to plan.
        with self._constructing:
            if node not in self._instances or self._instances[node].kernel is not kernel:
                self._instances[node] = Launcher(kernel, node.binding, node.device)
            return self._instances[node]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Let go of the plans and the kernels' instances."""
        self._plans.clear()
        self._instances.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return Session, (self.graph,)


def _read_feed(value: Value, data: Any) -> Any:
    operand, device = Operand.of(data), value.node.device
    if operand.device not in (None, device):
        raise ValidationError(f"the data is on {operand.device}, but must be on {device}")
    if isinstance(operand.type, DType) and operand.type is not value.dtype:
        raise ValidationError(
            f"the data is {operand.type}, but must be {value.dtype}. Arrays are never cast silently"
        )
    shape = tuple(operand.data.shape)
    if shape != value.shape.dims and not value.shape.is_compatible_with(shape):
        raise ValidationError(f"the data has shape {Shape(shape)}, but must have {value.shape}")
    return operand.data if operand.device else device.from_numpy(operand.to_array(value.dtype))
