"""The kernels and constants that a Session has made ready, which outlive any one plan."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from opforge.data.libraries import CPU
from opforge.defs.values import fingerprint
from opforge.dispatch.launcher import Launcher
from opforge.graph.node import Node
from opforge.support.forks import new_lock

_SAMPLE = 64


class Resident:
    """A constant's data on its device."""

    __slots__ = ("__weakref__", "array", "device")

    def __init__(self, node: Node) -> None:
        self.array, self.device = node.device.upload(node.attrs["value"]), node.device


class Instances:
    def __init__(self) -> None:
        self._by_node: dict[Node, Launcher] = {}
        self._by_attrs: WeakValueDictionary[Hashable, Launcher] = WeakValueDictionary()
        self._residents: WeakValueDictionary[Hashable, Resident] = WeakValueDictionary()
        self._lock = new_lock()

    def of_node(self, node: Node) -> Launcher:
        """For a node of the user's graph."""
        kernel = node.op.select(node.binding, node.device, node.label)
        if not kernel.is_class:
            return node.op.kernel_table.launcher(kernel, node.binding, node.device)
        # An instance may keep state, so each node has its own, and keeps it from plan to plan.
        with self._lock:
            if node not in self._by_node or self._by_node[node].kernel is not kernel:
                self._by_node[node] = Launcher(kernel, node.binding, node.device)
            return self._by_node[node]

    def of_made(self, node: Node) -> Launcher:
        """For a node that the optimiser made. Plans that fuse alike hold its weights only once."""
        kernel = node.op.select(node.binding, node.device, node.label)
        attrs = [node.attrs[attr.name] for attr in node.op.op_def.attrs]
        key = kernel, fingerprint(list(map(_sampled, attrs)))
        with self._lock:
            launcher = self._by_attrs.get(key)
            if launcher is None or not all(
                _is_same(value, launcher.binding.attrs[name]) for name, value in node.attrs.items()
            ):
                launcher = self._by_attrs[key] = Launcher(kernel, node.binding, node.device)
        node.binding = launcher.binding
        return launcher

    def of_constant(self, node: Node) -> Resident:
        """Plans that need the same weights on another device hold them there only once."""
        if node.device is CPU:
            return Resident(node)
        key = node.binding, node.device
        with self._lock:
            return self._residents.get(key) or self._residents.setdefault(key, Resident(node))

    def clear(self) -> None:
        self._by_node.clear()


def _sampled(attr: Any) -> Any:
    if not isinstance(attr, np.ndarray):
        return attr
    return attr.shape, attr.flat[:: attr.size // _SAMPLE + 1]


def _is_same(a: Any, b: Any) -> bool:
    """For attrs whose samples agree."""
    if not isinstance(a, np.ndarray) or a.__array_interface__ == b.__array_interface__:
        return True
    return fingerprint(a) == fingerprint(b)
