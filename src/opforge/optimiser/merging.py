"""Removal of common subexpressions: of equal nodes with the same inputs, the first serves all."""

from __future__ import annotations

from collections.abc import Hashable

from opforge.binding.binder import MAX_KEY_BYTES, Binding
from opforge.defs.values import fingerprint
from opforge.graph.node import Node, Value


class Merger:
    def __init__(self) -> None:
        self._kinds: dict[Hashable, Binding] = {}
        self._equals: dict[Binding, Binding] = {}
        self._first: dict[Hashable, Node] = {}

    def function(self, node: Node) -> tuple[Value, ...] | None:
        inputs = node.inputs
        if len(inputs) == 2 and node.op.op_def.is_commutative and id(inputs[0]) > id(inputs[1]):
            inputs = inputs[::-1]
        first = self._first.setdefault((self._first_equal(node), *inputs), node)
        return None if first is node else first.outputs

    def _first_equal(self, node: Node) -> Binding:
        """Attrs may be given or left to their defaults, so equal bindings need not be one."""
        binding = node.binding
        if binding not in self._equals:
            try:
                values = tuple([node.attrs[attr.name] for attr in binding.op_def.attrs])
                key: Hashable = node.op, fingerprint(values, MAX_KEY_BYTES)
            except TypeError:  # comparing large tensors would cost more than it saves
                key = binding
            self._equals[binding] = self._kinds.setdefault(key, binding)
        return self._equals[binding]
