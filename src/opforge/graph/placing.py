"""Decides which device a new node goes on."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager

from opforge.binding.binder import Binding
from opforge.core.op import Op
from opforge.data.libraries import CPU, DeviceScope, Library, device_scope, get_device
from opforge.graph.builtins import Const, Placeholder
from opforge.graph.node import Node
from opforge.support.scope import setting


def device(name: str, *, fallback: bool = False) -> AbstractContextManager[None]:
    """Place new nodes, and those of graphs that are loaded, on a device.

    A Session moves their inputs there. With `fallback`, a node that has no kernel on the device
    goes on the CPU. Eager calls are not affected: they run where their inputs are.
    """
    return setting(device_scope, DeviceScope(get_device(name), fallback))


def requested_device(op: Op, binding: Binding, label: str) -> Library | None:
    """Where `of.device` puts a node. None outside it."""
    place, fallback, _ = device_scope.get()
    return CPU if place and fallback and not can_run(op, binding, label, place) else place


def can_run(op: Op, binding: Binding, label: str, place: Library) -> bool:
    if not all(map(place.has_dtype, (*binding.input_types, *binding.output_types))):
        return False
    return op in (Const, Placeholder) or op.kernel_table.covers(binding, place, label)


def place_loaded(nodes: Iterable[Node]) -> None:
    """Apply `of.device` to the nodes of a graph that nobody has seen yet."""
    if device_scope.get().device:
        for node in nodes:
            node.device = requested_device(node.op, node.binding, node.label) or node.device
