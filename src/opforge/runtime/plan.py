"""The steps that compute some values of a graph from some others."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from opforge.devices import CPU
from opforge.dispatch.launcher import Launcher
from opforge.errors import OpForgeError, ValidationError
from opforge.runtime.builtins import Const, Placeholder
from opforge.runtime.node import Node, Value, ancestors

_UNUSED = 0
"""The slot for outputs that nothing reads."""


class Step(NamedTuple):
    run_single: Callable[..., Any] | None
    """The launcher's quick route, if the step can take it."""
    gather: Callable[[list[Any]], Sequence[Any]]
    target: Any
    """The slot of the one output on the quick route, and else a slot for each."""
    freed: tuple[int, ...]
    launcher: Launcher
    node: Node


class Plan:
    """Each value has a slot in a list, which is emptied after the value's last use."""

    def __init__(
        self,
        fetches: Sequence[Value],
        targets: Iterable[Node],
        fed: Sequence[Value],
        launcher_of: Callable[[Node], Launcher],
    ) -> None:
        nodes = _needed(fetches, targets, set(fed))
        self._tables = {node.op: node.op.kernel_table for node in nodes}
        computed = [node for node in nodes if node.op is not Const]
        self._has_refs = any(node.binding.ref_inputs for node in computed)
        last_reader = {value: node for node in computed for value in node.inputs}
        slots = {value: slot for slot, value in enumerate({*fed, *fetches, *last_reader}, 1)}
        self._fed = [(slots[value], value.node.device) for value in fed]
        self._fetched = [(slots[value], value.node.device) for value in fetches]
        self._constants = {
            slots[node.outputs[0]]: (node.device.from_numpy(node.attrs["value"]), node.device)
            for node in nodes
            if node.op is Const and node.outputs[0] in slots
        }
        self._initial: list[Any] = [None] * (len(slots) + 1)
        for slot, (array, _) in self._constants.items():
            self._initial[slot] = array
        kept, given = set(fetches), set(fed)
        self._kept = {slots[value] for value in kept}
        self.steps = []
        for node in computed:
            launcher = _blamed(launcher_of, node)
            outputs = [_UNUSED if v in given else slots.get(v, _UNUSED) for v in node.outputs]
            dying = {slots[v] for v in node.inputs if last_reader[v] is node and v not in kept}
            freed = (*dying, _UNUSED) if _UNUSED in outputs else tuple(dying)
            gather = _gatherer([slots[value] for value in node.inputs])
            is_plain = not self._has_refs and self._kept.isdisjoint(outputs)
            run_single = launcher.run_single if is_plain else None
            target = outputs[0] if run_single else outputs
            self.steps.append(Step(run_single, gather, target, freed, launcher, node))

    @property
    def is_current(self) -> bool:
        """Whether no kernel has been registered since, for any op in the plan."""
        return all(op.kernel_table is table for op, table in self._tables.items())

    def run(self, feeds: Sequence[Any], steps: Iterable[Step]) -> list[Any]:
        """`steps` are this plan's, perhaps passed through something that watches them."""
        values = self._load(feeds)
        originals: dict[int, Any] = {}
        for run_single, gather, target, freed, launcher, node in steps:
            try:
                if run_single:
                    view = values[target] = run_single(*gather(values)).view()
                    view.setflags(False)
                    del view
                else:
                    self._run_in_full(launcher, gather(values), target, values, originals)
            except OpForgeError as error:
                raise error.blame(node.op.name, node.name, node.made_at)  # noqa: B904
            for slot in freed:
                values[slot] = None
        return self._results(values, originals, feeds)

    def _load(self, feeds: Sequence[Any]) -> list[Any]:
        values = self._initial.copy()
        for (slot, device), array in zip(self._fed, feeds, strict=True):
            values[slot] = array if self._has_refs else device.read_only(array)
        if self._has_refs:
            for slot, (array, device) in self._constants.items():
                values[slot] = device.copy(array)
        return values

    def _run_in_full(
        self,
        launcher: Launcher,
        inputs: Sequence[Any],
        slots: Sequence[int],
        values: list[Any],
        originals: dict[int, Any],
    ) -> None:
        # Where any kernel writes, no value may be a view of another, as in eager calls.
        is_isolated = self._has_refs
        if is_isolated:
            for position in launcher.binding.ref_inputs:
                if launcher.device is CPU and not inputs[position].flags.writeable:
                    name, _ = launcher.binding.inputs.slots()[position]
                    raise ValidationError(f"input {name} is a Ref, but its feed is read-only")
        outputs = launcher.run_isolated(inputs, True) if is_isolated else launcher.run(inputs)
        for slot, array in zip(slots, outputs, strict=True):
            values[slot] = array if is_isolated else launcher.device.read_only(array)
            if slot in self._kept:
                originals[slot] = array

    def _results(
        self, values: list[Any], originals: dict[int, Any], feeds: Sequence[Any]
    ) -> list[Any]:
        results = [originals.get(slot, values[slot]) for slot, _ in self._fetched]
        for device in {device for _, device in self._fetched}:
            others = [x for (_, at), x in zip(self._fed, feeds, strict=True) if at is device]
            if device is not CPU:  # on the CPU, constants are read-only and so get copied
                others += [array for array, at in self._constants.values() if at is device]
            positions = [i for i, (_, at) in enumerate(self._fetched) if at is device]
            detached = device.detach([results[i] for i in positions], others)
            for position, array in zip(positions, detached, strict=True):
                results[position] = array
        return results


def _needed(
    fetches: Iterable[Value], targets: Iterable[Node], fed: Collection[Value]
) -> list[Node]:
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


def _gatherer(slots: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(slots) > 1:
        return operator.itemgetter(*slots)
    # With one index, itemgetter would give the item and not a sequence.
    return operator.itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))
