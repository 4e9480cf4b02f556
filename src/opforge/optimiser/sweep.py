"""One walk over a workspace, which offers each node to some rewrites."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from opforge.core.op import Op
from opforge.errors import RegistrationError, ValidationError
from opforge.graph.builtins import const_call
from opforge.graph.node import Node, Value
from opforge.optimiser.workspace import Workspace
from opforge.support.messages import brief

_MAX_DEPTH = 4
"""What a rewrite makes is rewritten in turn, this many times. So no set of rewrites can loop."""


class Rule(Protocol):
    @property
    def function(self) -> Callable[[Node], Any]: ...


class Sweep:
    """The work is linear: readers are counted, and take up a replacement when they are reached."""

    def __init__(self, workspace: Workspace, rules: Mapping[Op, Sequence[Rule]]) -> None:
        self._workspace, self._rules = workspace, rules
        self._moved: dict[Value, Value] = {}
        """From a value to its replacement, or to itself if only its shape changed."""
        self._dead: set[Node] = set()
        self._order: list[Node] = []

    def forward(self) -> None:
        for node in self._workspace.order:
            self._visit(node, _MAX_DEPTH)
        self._finish()

    def backward(self) -> None:
        """Last node first, so that a rewrite can take a whole chain at once."""
        order: list[Node] = []
        for node in reversed(self._workspace.order):
            if node not in self._dead:
                drafts = self._rewrite(node)
                order += [node] if drafts is None else drafts[::-1]
        for node in reversed(order):
            self._visit(node, 0)
        self._finish()

    def _visit(self, node: Node, depth: int) -> None:
        if node in self._dead:
            return
        if not self._moved.keys().isdisjoint(node.inputs):
            node.inputs = tuple(map(self._current, node.inputs))
            self._moved.update((v, v) for v in self._workspace.infer_shapes(node))
        drafts = self._rewrite(node) if depth and node.op in self._rules else None
        if drafts is None:
            self._order.append(node)
        for draft in drafts or ():
            self._visit(draft, depth - 1)

    def _finish(self) -> None:
        workspace = self._workspace
        workspace.order = [node for node in self._order if node not in self._dead]
        workspace.follow(self._current)

    def _current(self, value: Value) -> Value:
        while (replacement := self._moved.get(value, value)) is not value:
            value = replacement
        return value

    def _rewrite(self, node: Node) -> list[Node] | None:
        """The nodes that take its place, if a rule applies."""
        workspace = self._workspace
        for rule in () if node in workspace.closed else self._rules.get(node.op, ()):
            drafts: list[Node] = []
            workspace.drafts = drafts
            try:
                result = rule.function(node)
            except ValidationError:  # the new nodes do not fit, so the old ones stay
                continue
            except Exception as error:
                error.add_note(f"This happened in {rule}, on node {node.name!r}")
                raise
            if result is None:
                continue
            values = self._read(result, node, rule)
            is_complete = not any(workspace.readers[v] for v in node.outputs[len(values) :])
            if is_complete and all(map(workspace.may_rewrite, drafts)):
                self._replace(node, values, drafts)
                return drafts
        return None

    def _read(self, result: Any, node: Node, rule: Rule) -> list[Value]:
        values = []
        for index, item in enumerate(result if isinstance(result, list | tuple) else [result]):
            value = self._constant(item) if isinstance(item, np.ndarray | np.generic) else item
            if not (index < len(node.outputs) and _fits(value, node.outputs[index])):
                problem = f"{rule} returned {brief(value)}, which cannot replace output {index}"
                with node.blamed():
                    raise RegistrationError(problem)
            values.append(value)
        return values

    def _constant(self, data: Any) -> Value:
        array = np.asarray(data, order="C")  # so that a transposed weight is laid out only once
        return self._workspace.add(const_call(array)).outputs[0]

    def _replace(self, node: Node, values: Sequence[Value], drafts: Sequence[Node]) -> None:
        workspace = self._workspace
        for draft in drafts:
            workspace.adopt(draft, node)
        for old, new in zip(node.outputs, values, strict=False):
            workspace.substitute(old, new)
            self._moved[old] = new
        self._release([*drafts, node])

    def _release(self, nodes: Iterable[Node]) -> None:
        """Drop those that nothing reads, and then whatever only they read."""
        readers, pending = self._workspace.readers, list(nodes)
        while pending:
            node = pending.pop()
            is_kept = node in self._workspace.closed or any(readers[v] for v in node.outputs)
            if not is_kept and node not in self._dead:
                self._dead.add(node)
                for value in node.inputs:
                    readers[value] -= 1
                    pending.append(value.node)


def _fits(new: object, old: Value) -> bool:
    return (
        isinstance(new, Value)
        and new.graph is old.graph
        and new.node is not old.node
        and new.dtype is old.dtype
        and new.shape.is_compatible_with(old.shape)
    )
