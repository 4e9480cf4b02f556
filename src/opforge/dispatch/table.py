"""The kernels of one op."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from opforge.binding.binder import Binding
from opforge.data.libraries import Library
from opforge.defs.op_def import OpDef
from opforge.dispatch.kernel import Kernel
from opforge.dispatch.launcher import Launcher
from opforge.dispatch.roster import Roster
from opforge.dispatch.selection import miss, select
from opforge.support.caching import cached_property, remember


class KernelTable:
    """What has been decided from the kernels. Registering makes a new table, which retires it."""

    def __init__(self, op_def: OpDef, roster: Roster | None = None) -> None:
        self.op_def, self._roster = op_def, roster or Roster(op_def)
        self._selected: dict[Hashable, Kernel] = {}
        self.launchers: dict[Hashable, Launcher] = {}
        self.prepared: dict[Hashable, Callable[..., Any]] = {}
        """From the key of a call's arguments to the function that a handler made for it."""

    @cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        return self._roster.kernels()  # not before, or registering n would make n copies

    def with_kernel(self, kernel: Kernel, replace: bool) -> KernelTable:
        self._roster.add(kernel, replace)
        return self.renewed()

    def renewed(self) -> KernelTable:
        return KernelTable(self.op_def, self._roster)

    @cached_property
    def deciding_attrs(self) -> frozenset[str]:
        """Those whose values choose a kernel, or go into making an instance of one."""
        if any(kernel.is_class for kernel in self.kernels):
            return frozenset(self.op_def.attrs_by_name)
        return frozenset().union(*(x.options.constraints.choices for x in self.kernels))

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
        launcher = self.launchers.get(key)
        if launcher is None:
            if kernel.is_class and any(dtype.kind == "opaque" for dtype in binding.output_types):
                kernel = kernel.without_memory()  # an instance would keep its Handle in this cache
            launcher = Launcher(kernel, binding, device)
            if binding.is_shared:
                launcher = remember(self.launchers, key, launcher)
        return launcher
