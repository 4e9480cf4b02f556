"""The kernels of one op."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from opforge.binding.binder import Binding
from opforge.data.libraries import Library
from opforge.defs.op_def import OpDef
from opforge.dispatch.kernel import Kernel
from opforge.dispatch.launcher import Launcher
from opforge.dispatch.selection import miss, select
from opforge.errors import check_replaceable
from opforge.support.caching import remember


class KernelTable:
    """The kernels never change. Registering makes a new table, which retires these caches."""

    __slots__ = ("_launchers", "_selected", "kernels", "op_def", "prepared")

    def __init__(self, op_def: OpDef, kernels: tuple[Kernel, ...] = ()) -> None:
        self.op_def, self.kernels = op_def, kernels
        self._selected: dict[Hashable, Kernel] = {}
        self._launchers: dict[Hashable, Launcher] = {}
        self.prepared: dict[Hashable, Callable[..., Any]] = {}
        """From the key of a call's arguments to the function that a handler made for it."""

    def with_kernel(self, kernel: Kernel, replace: bool) -> KernelTable:
        kept = [old for old in self.kernels if not self._gives_way(old, kernel, replace)]
        return KernelTable(self.op_def, (*kept, kernel))

    def _gives_way(self, old: Kernel, new: Kernel, replace: bool) -> bool:
        """Whether `new` is a new definition of `old`, and not a second kernel beside it."""
        op_def, options = self.op_def, new.options
        # Further down the same file is the same run. Anywhere else in a module is a new one.
        before, now = old.origin.location, new.origin.location
        is_same_run = before.file == now.file and before.line < now.line
        if options.is_same(old.options, op_def):
            what = f"a {options.device} kernel for {options.describe(op_def)}"
            check_replaceable(what, old.origin, new.origin, replace)
            return replace or old.name == new.name or not is_same_run
        # An edited cell may widen a kernel, whose old self would then outrank it.
        return (
            old.is_redefined_by(new)
            and (old.options.device, old.options.label) == (options.device, options.label)
            and old.options.constraints.within(options.constraints, op_def)
            and not is_same_run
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
