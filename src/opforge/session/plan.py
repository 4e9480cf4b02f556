"""The steps that compute some values of a graph from some others."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from attrs import frozen

from opforge.data import operators
from opforge.data.libraries import CPU
from opforge.dispatch.launcher import Launcher
from opforge.errors import OpForgeError, ValidationError
from opforge.graph.builtins import Const, Placeholder
from opforge.graph.node import Node, Value, ancestors
from opforge.session.instances import Resident
from opforge.session.moves import Spread, spans_devices
from opforge.support.codegen import Function


@frozen(eq=False)
class Step:
    """It runs as `slots[outputs] = launch(*read(slots))`."""

    node: Node
    launcher: Launcher
    launch: Function
    read: Callable[[list[Any]], Sequence[Any]]
    outputs: int | slice
    freed: tuple[int, ...]
    """The slots that no later step reads."""
    is_fetched: bool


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
            spread = Spread(nodes, fetches, set(fed), launcher_of)
            nodes, fetches, launcher_of = spread.nodes, spread.fetches, spread.launchers.__getitem__
        computed = [node for node in nodes if node.op is not Const]
        self._has_refs = any(node.binding.ref_inputs for node in computed)
        made = itertools.chain.from_iterable(node.outputs for node in nodes)
        written = {value: slot for slot, value in enumerate(made, len(fed))}
        slots = written | {value: slot for slot, value in enumerate(fed)}
        last_reader = {slots[value]: node for node in computed for value in node.inputs}
        self._size = len(fed) + len(written)
        self._fed_devices = [value.node.device for value in fed]
        self._fetched = [(slots[value], value.node.device) for value in fetches]
        kept = {slot for slot, _ in self._fetched}
        self._constants = {
            slot: constant_of(node)
            for node in nodes
            if node.op is Const
            and ((slot := written[node.outputs[0]]) in last_reader or slot in kept)
        }
        launch_of = functools.cache(self._launch_of)

        def step(node: Node) -> Step:
            with node.blamed():
                launcher = launcher_of(node)
            inputs, outputs = [slots[v] for v in node.inputs], [written[v] for v in node.outputs]
            freed = {
                slot for slot in inputs + outputs if last_reader.get(slot, node) is node
            } - kept
            return Step(
                node,
                launcher,
                launch_of(launcher),
                _reader(node, inputs),
                outputs[0] if node.binding.outputs.is_single else _run_of(outputs),
                tuple(freed),
                not kept.isdisjoint(outputs),
            )

        self.steps = list(map(step, computed))

    @property
    def is_current(self) -> bool:
        """Whether no kernel has been registered since, for any op in the plan."""
        return all(op.kernel_table is table for op, table in self._tables.items())

    def run(self, feeds: Sequence[Any], steps: Iterable[Step]) -> list[Any]:
        """`steps` are this plan's, perhaps passed through something that watches them."""
        slots = [*feeds, *[None] * (self._size - len(feeds))]
        for slot, constant in self._constants.items():
            slots[slot] = constant.device.copy(constant.array) if self._has_refs else constant.array
        for step in steps:
            launch, read = step.launch, step.read  # as locals, they are not searched for as methods
            try:
                slots[step.outputs] = launch(*read(slots))
            except OpForgeError as error:
                error.blame(step.node.op.name, step.node.name, step.node.made_at)
                raise
            for slot in step.freed:
                slots[slot] = None
        return self._detached([slots[slot] for slot, _ in self._fetched], feeds)

    def _launch_of(self, launcher: Launcher) -> Function:
        """Where any kernel writes to an input, no value may be a view of another."""
        binding = launcher.binding
        finish = None if binding.outputs.is_single else binding.outputs.unpack
        launch = launcher.prepare("refs" if self._has_refs else "anything", finish=finish)
        if binding.ref_inputs and launcher.device is CPU:
            return functools.partial(_launch_on_refs, launcher, launch)
        return launch

    def _detached(self, results: list[Any], feeds: Sequence[Any]) -> list[Any]:
        for device in {device for _, device in self._fetched}:
            others = [x for at, x in zip(self._fed_devices, feeds, strict=True) if at is device]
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
    return _measured_early(nodes)


def _measured_early(nodes: list[Node]) -> list[Node]:
    """A gradient that needs only a value's shape then does not keep the value alive."""
    measuring = set(operators.filling(operators.MEASURING))
    early = [node for node in nodes if node.op in measuring and not node.control_inputs]
    if not early:
        return nodes
    places: dict[Node, float] = {node: place for place, node in enumerate(nodes)}
    for node in early:
        places[node] = places.get(node.inputs[0].node, -1)  # the sort keeps it after that one
    return sorted(nodes, key=places.__getitem__)


def _reader(node: Node, inputs: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """A function from all slots to the node's arguments."""
    read = operator.itemgetter(*inputs) if len(inputs) > 1 else operator.itemgetter(_run_of(inputs))
    layout = node.binding.inputs
    return read if layout.is_flat else lambda slots: layout.group(read(slots))


def _run_of(slots: list[int]) -> slice:
    return slice(slots[0], slots[-1] + 1) if slots else slice(0)


def _launch_on_refs(launcher: Launcher, launch: Function, *args: Any) -> Any:
    layout = launcher.binding.inputs
    for (name, arg), array in zip(layout.slots, layout.spread(args), strict=True):
        if arg.is_ref and not array.flags.writeable:
            raise ValidationError(f"input {name} is a Ref, but its feed is read-only")
    return launch(*args)
