"""Runs a kernel for a framework. A call like an earlier one is bound and dispatched by look-up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opforge.binding.binder import Binding
from opforge.core.op import Op
from opforge.data.arrays import Array, read_only
from opforge.data.libraries import CPU, Device
from opforge.dispatch.launcher import Launcher
from opforge.support.caching import remember
from opforge.support.scope import active_scope, outside_graphs


class _Shortcut(NamedTuple):
    """For calls without lists, Refs or strings, whose shapes decide those of their outputs."""

    launcher: Launcher
    outputs: list[tuple[np.dtype[Any], Any]]
    """The dtype and shape of each."""

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        launcher, expected = self
        try:
            result = launcher.function(*map(read_only, arrays))
        except Exception as error:
            raise launcher.failure(error) from error
        outputs = list(result) if type(result) is tuple else [result]
        found = [(y.dtype, y.shape) for y in outputs if _is_new(y)]
        if found == expected and len({*map(id, outputs)}) == len(outputs) == len(found):
            return outputs
        return CPU.detach(launcher.check(result, launcher.binding.shapes_from(arrays)), arrays)


def _is_new(value: object) -> bool:
    """An array that owns its memory is no view of an input, nor of another such array."""
    return type(value) is np.ndarray and value.base is None and value.flags.writeable


def run(op: Op, binding: Binding, label: str, device: Device, arrays: Sequence[Any]) -> list[Any]:
    """The outputs, checked, and sharing no memory with `arrays`."""
    if active_scope.get():  # a kernel may call ops, which must not become nodes
        return outside_graphs(run, op, binding, label, device, arrays)
    shortcuts = op.kernel_table.shortcuts
    key = binding, label, device, *[array.shape for array in arrays]
    if shortcut := shortcuts.get(key):
        outputs: list[Any] = shortcut.run(arrays)
        return outputs
    shapes = binding.shapes_from(arrays)  # a bad shape is reported before a missing kernel
    launcher = op.launcher(binding, device, label)
    if device is CPU and _is_simple(binding):
        pairs = zip(binding.output_types, shapes, strict=True)
        remember(shortcuts, key, _Shortcut(launcher, [(t.numpy, shape.dims) for t, shape in pairs]))
    return launcher.run_isolated(arrays)


def _is_simple(binding: Binding) -> bool:
    return (
        binding.is_shared
        and not (binding.ref_inputs or binding.value_inputs)
        and {*binding.inputs.lengths, *binding.outputs.lengths} == {None}
        and all(dtype.kind not in ("string", "opaque") for dtype in binding.output_types)
    )
