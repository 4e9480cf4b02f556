"""Decides which device a new node goes on."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from opforge.binding.binder import Binding
from opforge.core.op import Op
from opforge.data.libraries import CPU, Device, get_device
from opforge.dispatch.selection import miss
from opforge.graph.builtins import Const, Placeholder
from opforge.graph.node import Node, Value
from opforge.support.scope import DeviceScope, contained, device_scope, entered_device

T = TypeVar("T")


def device(name: str, *, fallback: bool = False) -> AbstractContextManager[None]:
    """Place new nodes, and those of graphs that are loaded, on a device.

    A Session moves their inputs there. With `fallback`, a node that has no kernel on the device
    goes on the CPU. Eager calls are not affected: they run where their inputs are.
    """
    return entered_device(DeviceScope(get_device(name), fallback))


@contained
def beside(value: Any, function: Callable[..., T], *args: Any) -> T:
    """Make the calls of a gradient at `value`, whose rules know nothing of devices."""
    scope = device_scope.get()
    home = value.node.device if isinstance(value, Value) else None
    device_scope.set(scope._replace(device=scope.device or home, host_data_follows=True))
    return function(*args)


def requested_device(op: Op, binding: Binding, label: str) -> Device | None:
    """Where `of.device` puts a node. None outside it."""
    place, fallback, _ = device_scope.get()
    return CPU if place and fallback and not can_run(op, binding, label, place) else place


def can_run(op: Op, binding: Binding, label: str, place: Device) -> bool:
    if not all(map(place.has_dtype, (*binding.input_types, *binding.output_types))):
        return False
    return op in (Const, Placeholder) or any(
        not miss(kernel, place.name, label, binding.attrs) for kernel in op.kernels
    )


def place_loaded(nodes: Iterable[Node]) -> None:
    """Apply `of.device` to the nodes of a graph that nobody has seen yet."""
    if device_scope.get().device:
        for node in nodes:
            node.device = requested_device(node.op, node.binding, node.label) or node.device
