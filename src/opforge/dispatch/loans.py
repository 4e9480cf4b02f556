"""Lends a device's arrays to a kernel in a framework, and takes over what that returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opforge.binding.binder import Binding
from opforge.data import tickets
from opforge.data.frameworks import Framework
from opforge.data.handles import Handle
from opforge.data.libraries import Library
from opforge.errors import ValidationError
from opforge.support.codegen import Function


def lending(
    launch: Function,
    binding: Binding,
    framework: Framework,
    owner: Library,
    readers: Sequence[Function | None],
    finish: Function | None,
) -> Function:
    """`launch` takes the framework's tensors. For the rest, see `Launcher.prepare`."""
    layout, count = binding.inputs, len(binding.inputs.args)
    types = [t for i, t in enumerate(binding.input_types) if i not in binding.host_inputs]
    types += binding.output_types

    def lend(position: int, array: Any) -> Any:
        if position in binding.host_inputs or isinstance(array, Handle):
            return array
        if position in binding.ref_inputs and min(array.strides, default=0) < 0:
            raise ValidationError(
                f"input {layout.names[position]} is a Ref with negative strides, "
                "so the kernel could write only to a copy of it"
            )
        return framework.borrow(array, owner)

    def take(value: Any) -> Any:
        if isinstance(value, Handle):
            return value
        array = framework.hand_over(value, owner)
        return tickets.tie(array, value) if binding.op_def.ticketed and not array.ndim else array

    def function(*args: Any) -> Any:
        pairs = zip(readers or [None] * count, args, strict=False)
        arrays = layout.spread([read(x) if read else x for read, x in pairs])
        with framework.for_guests(types):
            tensors = layout.group([lend(position, x) for position, x in enumerate(arrays)])
            outputs = list(map(take, binding.outputs.unpack(launch(*tensors, *args[count:]))))
        result = binding.outputs.pack(outputs)
        return finish(result) if finish else result

    return function
