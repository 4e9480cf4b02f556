"""The kernels of one op."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from opforge.binding.binder import Binding
from opforge.data.libraries import Library
from opforge.defs.op_def import OpDef
from opforge.dispatch.kernel import Kernel
from opforge.dispatch.launcher import Launcher
from opforge.dispatch.roster import Roster
from opforge.dispatch.selection import miss, select
from opforge.support.caching import remember


class KernelTable:
    """What has been decided from the kernels. Registering makes a new table, which retires it."""

    __slots__ = ("_kernels", "_launchers", "_roster", "_selected", "op_def", "prepared")

    def __init__(self, op_def: OpDef, roster: Roster | None = None) -> None:
        self.op_def, self._roster = op_def, roster or Roster(op_def)
        self._kernels: tuple[Kernel, ...] | None = None
        self._selected: dict[Hashable, Kernel] = {}
        self._launchers: dict[Hashable, Launcher] = {}
        self.prepared: dict[Hashable, Callable[..., Any]] = {}
        """From the key of a call's arguments to the function that a handler made for it."""

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        if self._kernels is None:  # not before, or registering n kernels would make n copies
            self._kernels = self._roster.kernels()
        return self._kernels

    def with_kernel(self, kernel: Kernel, replace: bool) -> KernelTable:
        self._roster.add(kernel, replace)
        return self.renewed()

    def renewed(self) -> KernelTable:
        return KernelTable(self.op_def, self._roster)

    def passes_on(self, attrs: Iterable[str]) -> bool:
        """Whether these attrs' values neither choose a kernel nor go into making one."""
        names = set(attrs)
        return all(
            not kernel.is_class and names.isdisjoint(kernel.options.constraints.choices)
            for kernel in self.kernels
        )

    def select(self, binding: Binding, device: Library, label: str) -> Kernel:
        key = binding, device, label
        kernel = self._selected.get(key)
        if kernel is None:
            kernel = select(self.op_def, self.kernels, device.name, label, binding.attrs)
            if binding.is_shared:
                remember(self._selected, key, kernel)
        return kernel

    def covers(self, binding: Binding, device: Library, label: str = "") -> bool:
        """Whether at least one kernel fits."""
        return any(not miss(kernel, device.name, label, binding.attrs) for kernel in self.kernels)

    def launcher(self, kernel: Kernel, binding: Binding, device: Library) -> Launcher:
        """A launcher that equal calls share, and with it the instance of a class kernel."""
        key = kernel, binding, device
        launcher = self._launchers.get(key)
        if launcher is None:
            if kernel.is_class and any(dtype.kind == "opaque" for dtype in binding.output_types):
                kernel = kernel.without_memory()  # an instance would keep its Handle in this cache
            launcher = Launcher(kernel, binding, device)
            if binding.is_shared:
                launcher = remember(self._launchers, key, launcher)
        return launcher
