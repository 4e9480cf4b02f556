"""The steps that compute some values of a graph from some others."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from opforge.data.libraries import CPU
from opforge.dispatch.launcher import Launcher
from opforge.errors import OpForgeError, ValidationError
from opforge.graph.builtins import Const, Placeholder
from opforge.graph.node import Node, Value, ancestors
from opforge.session.instances import Resident
from opforge.session.moves import Spread, spans_devices
from opforge.session.steps import Step, quickest, run_in_full, run_isolated

_UNUSED = 0
"""The slot for outputs that nothing reads."""


class Plan:
    """Each value has a slot in a list, which is emptied after the value's last use."""

    def __init__(
        self,
        fetches: Sequence[Value],
        targets: Iterable[Node],
        fed: Sequence[Value],
        launcher_of: Callable[[Node], Launcher],
        constant_of: Callable[[Node], Resident] = Resident,
    ) -> None:
        nodes = needed(fetches, targets, set(fed))
        self._tables = {node.op: node.op.kernel_table for node in nodes}
        if spans_devices(nodes, fed):
            spread = Spread(nodes, fetches, set(fed), functools.partial(_blamed, launcher_of))
            nodes, fetches, launcher_of = spread.nodes, spread.fetches, spread.launchers.__getitem__
        computed = [node for node in nodes if node.op is not Const]
        self._has_refs = any(node.binding.ref_inputs for node in computed)
        last_reader = {value: node for node in computed for value in node.inputs}
        kept, given = set(fetches), set(fed)
        slots = {value: slot for slot, value in enumerate({*given, *kept, *last_reader}, 1)}
        # A fetch gets the kernel's own array where it can, since a read-only view must be copied.
        own = [v for v in kept - given if v.node.op is not Const and not self._has_refs]
        result_slots = {value: slot for slot, value in enumerate(own, len(slots) + 1)}
        self._size = len(slots) + len(result_slots) + 1
        self._fed = [(slots[value], value.node.device) for value in fed]
        self._fetched = [(result_slots.get(v, slots[v]), v.node.device) for v in fetches]
        self._constants = {
            slots[node.outputs[0]]: constant_of(node)
            for node in nodes
            if node.op is Const and node.outputs[0] in slots
        }
        runner_of = functools.cache(quickest)

        def step(node: Node) -> Step:
            launcher = _blamed(launcher_of, node)
            inputs = tuple([slots[value] for value in node.inputs])
            outputs = tuple(
                [_UNUSED if v in given else slots.get(v, _UNUSED) for v in node.outputs]
            )
            results = tuple([(v.index, result_slots[v]) for v in node.outputs if v in result_slots])
            dying = {slots[v] for v in node.inputs if last_reader[v] is node and v not in kept}
            freed = (*dying, _UNUSED) if _UNUSED in outputs else tuple(dying)
            run = (
                run_isolated if self._has_refs else run_in_full if results else runner_of(launcher)
            )
            return Step(node, launcher, run, inputs, outputs, results, freed)

        self.steps = list(map(step, computed))

    @property
    def is_current(self) -> bool:
        """Whether no kernel has been registered since, for any op in the plan."""
        return all(op.kernel_table is table for op, table in self._tables.items())

    def run(self, feeds: Sequence[Any], steps: Iterable[Step]) -> list[Any]:
        """`steps` are this plan's, perhaps passed through something that watches them."""
        slots = self._load(feeds)
        for step in steps:
            run = step.run  # as a local, it is called without a search for a method
            try:
                run(step, slots)
            except OpForgeError as error:
                node = step.node
                raise error.blame(node.op.name, node.name, node.made_at)  # noqa: B904
            for slot in step.freed:
                slots[slot] = None
        return self._detached([slots[slot] for slot, _ in self._fetched], feeds)

    def _load(self, feeds: Sequence[Any]) -> list[Any]:
        slots: list[Any] = [None] * self._size
        for (slot, device), array in zip(self._fed, feeds, strict=True):
            slots[slot] = array if self._has_refs else device.read_only(array)
        for slot, constant in self._constants.items():
            slots[slot] = constant.device.copy(constant.array) if self._has_refs else constant.array
        return slots

    def _detached(self, results: list[Any], feeds: Sequence[Any]) -> list[Any]:
        for device in {device for _, device in self._fetched}:
            others = [x for (_, at), x in zip(self._fed, feeds, strict=True) if at is device]
            if device is not CPU:  # on the CPU, constants are read-only and so get copied
                others += [c.array for c in self._constants.values() if c.device is device]
            positions = [i for i, (_, at) in enumerate(self._fetched) if at is device]
            detached = device.detach([results[i] for i in positions], others)
            for position, array in zip(positions, detached, strict=True):
                results[position] = array
        return results


def needed(fetches: Iterable[Value], targets: Iterable[Node], fed: Collection[Value]) -> list[Node]:
    def producers(values: Iterable[Value], nodes: Iterable[Node]) -> list[Node]:
        # Feeding every output of a node stands in for running it.
        unfed = [
            node for node in nodes if not node.outputs or any(v not in fed for v in node.outputs)
        ]
        return [value.node for value in values if value not in fed] + unfed

    roots = producers(fetches, targets)
    nodes = ancestors(roots, lambda node: producers(node.inputs, node.control_inputs))
    for node in nodes:
        if node.op is Placeholder:
            (value,) = node.outputs
            error = ValidationError(f"it must be fed a value of {value.dtype}{value.shape}")
            raise error.blame(node.op.name, node.name, node.made_at)
    return nodes


def _blamed(launcher_of: Callable[[Node], Launcher], node: Node) -> Launcher:
    try:
        return launcher_of(node)
    except OpForgeError as error:
        raise error.blame(node.op.name, node.name, node.made_at)  # noqa: B904 (it keeps its cause)
