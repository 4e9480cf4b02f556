"""Functions around a kernel's own, which give it the arrays that it asked for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opforge.binding.binder import Binding
from opforge.data import tickets
from opforge.data.handles import Handle
from opforge.data.libraries import CPU, Library
from opforge.data.tensor import unwrap
from opforge.errors import ValidationError
from opforge.support import trees
from opforge.support.codegen import Function


def by_position(kernel: Function, keywords: Sequence[str]) -> Function:
    """For a function in C, which may have no names for its parameters."""
    return lambda *args, **attrs: kernel(*args, *[attrs[keyword] for keyword in keywords])


def on_contiguous(kernel: Function, binding: Binding, library: Library) -> Function:
    layout = binding.inputs

    def dense(position: int, array: Any) -> Any:
        home = CPU if position in binding.host_inputs else library
        return array if isinstance(array, Handle) else home.contiguous(array)

    def function(*args: Any, **keywords: Any) -> Any:
        inputs = layout.spread(args)
        copies = [dense(position, array) for position, array in enumerate(inputs)]
        result = kernel(*layout.group(copies), **keywords)
        for position in binding.ref_inputs:
            if copies[position] is not inputs[position]:
                inputs[position][...] = copies[position]
        return result

    return function


def filling_outputs(kernel: Function, binding: Binding, library: Library) -> Function:
    layout = binding.outputs

    def function(*args: Any, **keywords: Any) -> Any:
        shapes, outputs = binding.shapes_from(binding.inputs.spread(args)), []
        for name, shape, dtype in zip(layout.names, shapes, binding.output_types, strict=True):
            if not shape.is_known or dtype.kind == "opaque":
                raise ValidationError(
                    f"fills_outputs needs the shape of output {name}, which is known only to be "
                    f"{dtype}{shape}. Declare it with a pattern or a shape function"
                )
            outputs.append(library.empty(shape.dims, dtype))  # type: ignore[arg-type]
        require_filled(kernel(*args, *layout.group(outputs), **keywords), outputs)
        return layout.pack(outputs)

    return function


def require_filled(result: Any, buffers: Any) -> None:
    """A launcher may return anything, but a new array means that the buffers were not written."""
    for value in trees.leaves(result):
        if hasattr(value, "shape") and not any(value is buffer for buffer in trees.leaves(buffers)):
            raise ValidationError(
                "it has fills_outputs, but returned a new array. "
                "Write into the outputs that it is given, as in y[...] = result"
            )


def adopting_ndarrays(kernel: Function, library: Library) -> Function:
    """For a kernel that may give constants on the host, where a framework needs its tensors."""

    def adopt(value: Any) -> Any:
        array = unwrap(value)
        is_ndarray = isinstance(array, np.ndarray | np.generic)
        return library.from_numpy(np.array(array)) if is_ndarray else value

    return lambda *args, **keywords: trees.map_leaves(adopt, kernel(*args, **keywords))


def issuing_tickets(kernel: Function, binding: Binding, device: Library) -> Function:
    op_def = binding.op_def

    def issue(handle: object) -> Any:
        ticket = tickets.issue(handle)
        return ticket if device is CPU else tickets.tie(device.from_numpy(ticket), ticket)

    def function(*args: Any, **keywords: Any) -> Any:
        result = kernel(*args, **keywords)
        if not isinstance(result, tuple | list) or len(result) != len(op_def.results):
            return result  # the Contract reports it
        parts = enumerate(result)
        return tuple(trees.map_leaves(issue, x) if i in op_def.ticketed else x for i, x in parts)

    return function
