"""Spreads a plan over devices: where each node runs, and the moves that bring it its inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any

from opforge.core.op import register_op
from opforge.core.registry import Registry
from opforge.data.dtypes import DType
from opforge.data.libraries import CPU, Library
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.op_def import OpDef
from opforge.dispatch.kernel import Kernel
from opforge.dispatch.launcher import Launcher
from opforge.dispatch.options import KernelOptions
from opforge.errors import DispatchError, ValidationError
from opforge.graph.builtins import Const
from opforge.graph.node import Node, Value
from opforge.graph.placing import can_run

Move = register_op(
    OpDef("Move", (AttrDef("T", "type"),), (ArgDef("input", "T"),), (ArgDef("output", "T"),)),
    registry=Registry(),
)
"""Copies a value to another device. It exists only in plans."""


def spans_devices(nodes: Iterable[Node], fed: Iterable[Value]) -> bool:
    return any(node.device is not CPU for node in (*nodes, *(value.node for value in fed)))


class Spread:
    """Private copies of a plan's nodes, each of which finds its inputs where it needs them.

    A copy's `device` is where its outputs are, and its launcher's is where it runs.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        fetches: Sequence[Value],
        fed: Set[Value],
        launcher_of: Callable[[Node], Launcher],
    ) -> None:
        self.nodes: list[Node] = []
        self.launchers: dict[Node, Launcher] = {}
        self._fed = fed
        # A write to a Ref would not reach a copy that was made before it.
        self._shares_copies = not any(node.binding.ref_inputs for node in nodes)
        self._computed: dict[Value, Value] = {}
        self._copies: dict[tuple[Value, Library], Value] = {}
        on_host = _size_arithmetic(nodes, fed)
        for node in nodes:
            if node.op is not Const:
                with node.blamed():
                    is_moved = node in on_host
                    launcher = (
                        node.op.launcher(node.binding, CPU, "") if is_moved else launcher_of(node)
                    )
                self._run(node, launcher)
        self.fetches = [self._read(value, value.node.device) for value in fetches]

    def _run(self, node: Node, launcher: Launcher) -> None:
        places = launcher.input_devices
        for position in node.binding.ref_inputs:
            if (home := self._source(node.inputs[position]).node.device) is not places[position]:
                name = node.binding.inputs.names[position]
                raise ValidationError(
                    f"input {name} is a Ref on {home}, so the node cannot run on {launcher.device}"
                ).blame(node.op.name, node.name, node.made_at)
        copy = node.copy(tuple(map(self._read, node.inputs, places)), launcher.output_device)
        self._add(copy, launcher)
        self._computed.update(zip(node.outputs, copy.outputs, strict=True))

    def _source(self, value: Value) -> Value:
        if value in self._fed:
            return value
        if value not in self._computed:
            self._computed[value] = self._constant(value.node, value.node.device)
        return self._computed[value]

    def _read(self, value: Value, place: Library) -> Value:
        if not self._shares_copies:
            return self._move(self._source(value), place)
        if (value, place) not in self._copies:
            is_constant = value.node.op is Const and value not in self._fed
            self._copies[value, place] = (
                self._constant(value.node, place)
                if is_constant
                else self._move(self._source(value), place)
            )
        return self._copies[value, place]

    def _constant(self, node: Node, place: Library) -> Value:
        """A plan puts a constant on a device once, so it needs no move."""
        if not place.has_dtype(dtype := node.outputs[0].dtype):
            error = ValidationError(f"device {place} has no dtype {dtype}")
            raise error.blame(node.op.name, node.name, node.made_at)
        self.nodes.append(node.copy((), place))
        return self.nodes[-1].outputs[0]

    def _move(self, value: Value, place: Library) -> Value:
        origin = value.node
        if origin.device is place:
            return value
        launcher = _mover(value.dtype, origin.device, place)
        move = Node(Move, launcher.binding, (value,), (value.shape,), place, origin.made_at)
        move.name = f"{value.name.removesuffix(':0')} to {place}"
        self._add(move, launcher)
        return move.outputs[0]

    def _add(self, node: Node, launcher: Launcher) -> None:
        self.nodes.append(node)
        self.launchers[node] = launcher


def _size_arithmetic(nodes: Sequence[Node], fed: Set[Value]) -> set[Node]:
    """The nodes that work out axes and sizes, which kernels need on the host, from what is there.

    On a GPU, each of them would be a launch, and each result a wait for all the work before it.
    """
    on_host = {value for value in fed if value.node.device is CPU}
    movable = set()
    for node in nodes:
        if on_host.issuperset(node.inputs) and _may_be_size_arithmetic(node):
            movable.add(node)
        if node in movable or node.op is Const or node.device is CPU or _has_host_outputs(node):
            on_host.update(value for value in node.outputs if value not in fed)
    wanted: set[Value] = set()
    moved = set()
    for node in reversed(nodes):
        if node in movable and not wanted.isdisjoint(node.outputs):
            wanted.update(value for value in node.inputs if value not in fed)
            if node.device is not CPU:
                moved.add(node)
        else:
            sizes = (node.inputs[position] for position in node.binding.host_inputs)
            wanted.update(value for value in sizes if value not in fed)
    return moved


def _may_be_size_arithmetic(node: Node) -> bool:
    return (
        all(v.dtype.kind in ("int", "bool") or v.shape.rank in (0, 1) for v in node.outputs)
        and not (node.op.op_def.is_stateful or node.label or node.binding.ref_inputs)
        and can_run(node.op, node.binding, "", CPU)
    )


def _has_host_outputs(node: Node) -> bool:
    try:
        return node.op.select(node.binding, node.device, node.label).options.host_outputs
    except DispatchError:  # it is reported when the node needs its kernel
        return False


@functools.lru_cache(maxsize=256)
def _mover(dtype: DType, source: Library, target: Library) -> Launcher:
    def move(array: Any) -> Any:
        return target.receive(array, source)

    move.__name__ = f"{source}_to_{target}"
    options = KernelOptions.read(Move.op_def, target.name)
    kernel = Kernel.of(Move.op_def, move, options, Move.origin)
    return Launcher(kernel, Move.binder.bind((dtype,), (None,), {}), target, source)
