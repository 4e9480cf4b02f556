"""The steps that compute some values of a graph from some others."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from attrs import frozen

from opforge.data import operators
from opforge.data.libraries import CPU, Library
from opforge.dispatch.buffers import unpooled
from opforge.dispatch.launcher import Launcher
from opforge.dispatch.unrolling import LONG, grouping
from opforge.errors import OpForgeError, ValidationError
from opforge.graph.builtins import Const, Placeholder
from opforge.graph.node import Node, Value, ancestors
from opforge.optimiser.request import unchanged
from opforge.session.instances import Resident
from opforge.session.moves import Spread, spans_devices
from opforge.support.codegen import Function

_MANY_STEPS = 2048
"""In a longer plan, steps that have the same launcher share its function, to save memory."""


class MadeNodeFailed(Exception):
    """The node is the optimiser's, so the user's node that is at fault has yet to be found."""

    def __init__(self, error: OpForgeError, node: Node, inputs: Sequence[Any]) -> None:
        self.error, self.node, self.inputs = error, node, inputs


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


class Plan:
    """Each value has a slot in a list, which is emptied after the value's last use."""

    def __init__(
        self,
        fetches: Sequence[Value],
        targets: Iterable[Node],
        fed: Sequence[Value],
        launcher_of: Callable[[Node], Launcher],
        constant_of: Callable[[Node], Resident] = Resident,
        is_made: Callable[[Node], bool] = lambda node: False,
    ) -> None:
        self._is_made = is_made
        nodes = needed(fetches, targets, set(fed))
        self._is_current = unchanged({node.op: node.op.kernel_table for node in nodes})
        if spans_devices(nodes, fed):
            spread = Spread(nodes, fetches, set(fed), launcher_of)
            nodes, fetches, launcher_of = spread.nodes, spread.fetches, spread.launchers.__getitem__
        computed = [node for node in nodes if node.op is not Const]
        self._has_refs = any(node.binding.ref_inputs for node in computed)
        made = itertools.chain.from_iterable(node.outputs for node in nodes)
        written = {value: slot for slot, value in enumerate(made, len(fed))}
        slots = written | {value: slot for slot, value in enumerate(fed)}
        last_reader = {slots[value]: node for node in computed for value in node.inputs}
        self._fetched = [slots[value] for value in fetches]
        self._by_device = {
            device: (_positions_on(device, fetches), _positions_on(device, fed))
            for device in {value.node.device for value in fetches}
        }
        kept = set(self._fetched)
        self._constants = {
            slot: constant_of(node)
            for node in nodes
            if node.op is Const
            and ((slot := written[node.outputs[0]]) in last_reader or slot in kept)
        }
        held = map(self._constants.get, range(len(fed), len(fed) + len(written)))
        self._unfed = [constant and constant.array for constant in held]
        """The other slots as a run starts."""
        # A function remembers its last call's shapes, which helps most if it serves one step.
        is_long = len(computed) > _MANY_STEPS
        launch_of = functools.cache(self._launch_of) if is_long else self._launch_of

        def step(node: Node) -> Step:
            with node.blamed():
                launcher = launcher_of(node)
            inputs, outputs = [slots[v] for v in node.inputs], [written[v] for v in node.outputs]
            freed = {
                slot for slot in inputs + outputs if last_reader.get(slot, node) is node
            } - kept
            launch = launch_of(launcher)
            is_handed_out = launcher.kernel.is_class and not kept.isdisjoint(outputs)
            return Step(
                node,
                launcher,
                unpooled(launch) if is_handed_out else launch,
                _reader(node, inputs),
                outputs[0] if node.binding.outputs.is_single else _run_of(outputs),
                tuple(freed),
            )

        self.steps = list(map(step, computed))

    @property
    def is_current(self) -> bool:
        """Whether no kernel has been registered since, for any op in the plan."""
        return self._is_current()

    def run(self, feeds: Sequence[Any], steps: Iterable[Step]) -> list[Any]:
        """`steps` are this plan's, perhaps passed through something that watches them."""
        slots = [*feeds, *self._unfed]
        for slot, constant in self._constants.items() if self._has_refs else ():
            slots[slot] = constant.device.copy(constant.array)
        for step in steps:
            launch, read = step.launch, step.read  # as locals, they are not searched for as methods
            try:
                slots[step.outputs] = launch(*read(slots))
            except OpForgeError as error:
                if self._is_made(step.node):
                    inputs = step.node.binding.inputs.spread(read(slots))
                    raise MadeNodeFailed(error, step.node, inputs) from None
                error.blame(step.node.op.name, step.node.name, step.node.made_at)
                raise
            for slot in step.freed:
                slots[slot] = None
        return self._detached([slots[slot] for slot in self._fetched], feeds)

    def _launch_of(self, launcher: Launcher) -> Function:
        """Where any kernel writes to an input, no value may be a view of another."""
        binding = launcher.binding
        finish = None if binding.outputs.is_single else binding.outputs.unpack
        launch = launcher.prepare("refs" if self._has_refs else "anything", finish=finish)
        if binding.ref_inputs and launcher.device is CPU:
            return functools.partial(_launch_on_refs, launcher, launch)
        return launch

    def _detached(self, results: list[Any], feeds: Sequence[Any]) -> list[Any]:
        for device, (positions, fed) in self._by_device.items():
            others = [feeds[i] for i in fed]
            if device is not CPU:  # on the CPU, constants are read-only and so get copied
                others += [c.array for c in self._constants.values() if c.device is device]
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


def _positions_on(device: Library, values: Sequence[Value]) -> list[int]:
    return [i for i, value in enumerate(values) if value.node.device is device]


def _reader(node: Node, inputs: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """A function from all slots to the node's arguments."""
    layout = node.binding.inputs
    if not layout.is_flat and len(inputs) < LONG:
        return grouping(layout.lengths)(*inputs)  # type: ignore[no-any-return]
    read = operator.itemgetter(*inputs) if len(inputs) > 1 else operator.itemgetter(_run_of(inputs))
    return read if layout.is_flat else lambda slots: layout.group(read(slots))


def _run_of(slots: list[int]) -> slice:
    return slice(slots[0], slots[-1] + 1) if slots else slice(0)


def _launch_on_refs(launcher: Launcher, launch: Function, *args: Any) -> Any:
    layout = launcher.binding.inputs
    for (name, arg), array in zip(layout.slots, layout.spread(args), strict=True):
        if arg.is_ref and not array.flags.writeable:
            raise ValidationError(f"input {name} is a Ref, but its feed is read-only")
    return launch(*args)
