"""The kernels of one op."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from opforge.binding.binder import Binding
from opforge.data.libraries import Library
from opforge.defs.op_def import OpDef
from opforge.dispatch.kernel import Kernel
from opforge.dispatch.launcher import Launcher
from opforge.dispatch.options import ARRAY_API
from opforge.dispatch.roster import Roster
from opforge.dispatch.selection import Demand, Selection
from opforge.support.caching import cached_property, remember


class KernelTable:
    """What has been decided from the kernels. Registering makes a new table, which retires it."""

    def __init__(self, op_def: OpDef, roster: Roster | None = None) -> None:
        self.op_def, self._roster = op_def, roster or Roster(op_def)
        self._selected: dict[Hashable, Kernel | None] = {}
        self.memo: dict[Hashable, Any] = {}
        """What higher layers have decided from these kernels."""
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

    @cached_property
    def array_api_kernels(self) -> tuple[Kernel, ...]:
        return tuple(kernel for kernel in self.kernels if kernel.options.library == ARRAY_API)

    @cached_property
    def compiled_kernels(self) -> tuple[Kernel, ...]:
        return tuple(kernel for kernel in self.kernels if kernel.is_compiled)

    def selection(self, binding: Binding, demand: Demand) -> Selection:
        return Selection(self.op_def, self.kernels, demand, binding.attrs)

    def find(self, binding: Binding, demand: Demand) -> Kernel | None:
        key = binding, demand
        try:
            return self._selected[key]
        except KeyError:
            kernel = self.selection(binding, demand).winner()
        return remember(self._selected, key, kernel) if binding.is_shared else kernel

    def covers(self, binding: Binding, device: Library, label: str = "") -> bool:
        """Whether at least one kernel fits."""
        demand = Demand(device.framework, device.name, label)
        return any(not demand.miss(kernel, binding.attrs) for kernel in self.kernels)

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
