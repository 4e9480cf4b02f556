"""Checks what a kernel returned against what its op declares."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from attrs import frozen

from opforge.binding.binder import Binding
from opforge.binding.matching import sizes_shown
from opforge.data import arrays, dtypes
from opforge.data.dtypes import DType
from opforge.data.frameworks import TITLES
from opforge.data.handles import Handle
from opforge.data.libraries import CPU, NUMPY, Library
from opforge.data.shapes import Shape
from opforge.data.tensor import unwrap
from opforge.defs.layout import ABSENT, Layout
from opforge.dispatch.kernel import Kernel
from opforge.errors import CompileError, KernelError, OpForgeError, ValidationError
from opforge.support.messages import brief, listing, plural, shorten

Sharing: TypeAlias = Literal["nothing", "refs", "anything"]
"""What the outputs may share memory with. Within a plan they need not be copies."""


@frozen(eq=False)
class Contract:
    """All that a kernel owes its caller. Args and results are in the kernel's own form."""

    kernel: Kernel
    binding: Binding
    input_devices: tuple[Library, ...]
    output_device: Library

    def failure(self, error: Exception) -> Exception:
        if isinstance(error, self.output_device.signals):
            return error
        if isinstance(error, CompileError) and self.kernel.is_compiled:
            return self.kernel.not_compiling(error)
        if self.binding.functions and isinstance(error, OpForgeError) and error.node:
            return type(error)(str(error))  # in full, since it may come from many functions deep
        detail = shorten(str(error), 600)
        if "read-only" in detail:
            detail += ". A kernel may write only to inputs declared as Ref(T)"
        message = f"{self.kernel} raised {type(error).__name__}"
        return KernelError(f"{message}: {detail}" if detail else message)

    def checked(self, result: Any, shapes: Sequence[Shape], args: Sequence[Any]) -> Any:
        layout, types = self.binding.outputs, self.binding.output_types
        try:
            outputs = flatten(result, layout)
            for position, (dtype, shape) in enumerate(zip(types, shapes, strict=True)):
                outputs[position] = _check(outputs[position], dtype, shape, self.output_device)
        except ValidationError as error:
            raise KernelError(f"{self.kernel} returned {error}") from None
        except _Mismatch as mismatch:
            (found, wanted), name = mismatch.args, layout.names[position]
            problem = f"returned {found} for output {name}, which must be {wanted}"
            raise KernelError(f"{self.kernel} {problem}") from None
        if self.binding.op_def.data_sizes:
            self._check_data_sizes(outputs, args)
        return layout.pack(outputs)

    def _check_data_sizes(self, outputs: Sequence[Any], args: Sequence[Any]) -> None:
        binding, slots = self.binding, self.binding.outputs.slots
        dims = [() if isinstance(y, Handle) else self.output_device.dims_of(y) for y in outputs]
        if None in dims:
            return
        shown = sizes_shown([arg for _, arg in slots], dims)  # type: ignore[arg-type]
        sizes = {name: shown.get(name) for name in binding.op_def.data_sizes}
        shapes = binding.shapes_from(binding.inputs.spread(args), tuple(sizes.values()))
        for (name, _), found, shape in zip(slots, dims, shapes, strict=True):
            if not shape.is_compatible_with(found):
                raise KernelError(
                    f"{self.kernel} returned shape {Shape(found)} for output {name}, which "
                    f"must be {shape}, as {listing(f'{k} is {size}' for k, size in sizes.items())}"
                )

    def detached(self, result: Any, args: Sequence[Any], sharing: Sharing) -> Any:
        if sharing == "anything":
            return result
        binding, home = self.binding, self.output_device
        inputs, outputs = binding.inputs.spread(args), binding.outputs.unpack(result)
        beside = (x for x, place in zip(inputs, self.input_devices, strict=True) if place is home)
        copies = home.detach(outputs, beside)
        if sharing == "refs":
            for position, (_, arg) in enumerate(binding.outputs.slots):
                if arg.is_ref and any(outputs[position] is inputs[i] for i in binding.ref_inputs):
                    copies[position] = outputs[position]
        return binding.outputs.pack(copies)


def flatten(result: Any, layout: Layout, role: str = "output") -> list[Any]:
    """Spread out what a user's function returned: a bare value for one arg, else a tuple."""
    count, is_sequence = len(layout.args), isinstance(result, (tuple, list))
    if layout.is_single:
        parts = result if is_sequence and _holds_tensors(result) else [result]
    elif count == 1:
        is_wrapped = type(result) is tuple and len(result) == 1 and type(result[0]) is list
        parts = result if is_wrapped else [result]
    else:
        parts = () if result is None else result if is_sequence else [result]
    if len(parts) != count:
        names = f" ({listing(arg.name for arg in layout.args)})" if count else ""
        raise ValidationError(
            f"{plural(len(parts), 'value')}, but the op has {plural(count, role)}{names}"
        )
    if layout.is_flat:
        return list(parts)
    flat = []
    for arg, length, part in zip(layout.args, layout.lengths, parts, strict=True):
        if length is None:
            flat.append(part)
        elif part is None or length == ABSENT:
            flat += [None] * length
        elif isinstance(part, list | tuple) and len(part) == length:
            flat += part
        else:
            found = f"a list of {len(part)}" if isinstance(part, list | tuple) else "no list"
            raise ValidationError(f"{found} for {role} {arg.name}, which is a list of {length}")
    return flat


def _holds_tensors(items: Sequence[Any]) -> bool:
    return all(item is None or hasattr(item, "shape") for item in items)


class _Mismatch(Exception):
    """Has what was found and what was wanted."""


def _describe(value: object) -> str:
    return "nothing" if value is None else f"the {type(value).__name__} {brief(value)}"


def _check(value: Any, dtype: DType, shape: Shape, device: Library) -> Any:
    array = unwrap(value)
    if dtype.kind == "opaque":
        if not isinstance(value, Handle):
            raise _Mismatch(_describe(value), "an of.Handle")
        if shape.rank:
            raise _Mismatch("a Handle, which is a scalar,", shape)
        return value
    if device is CPU and dtype is dtypes.STRING and isinstance(array, str | bytes):
        array = np.array(array, object)
    if not device.holds(array):
        kind = "an array" if device.framework == NUMPY else f"a {TITLES[device.framework]} tensor"
        raise _Mismatch(_describe(value), f"{kind} of {dtype} on {device}")
    try:
        array = arrays.plain(array) if device is CPU else array
        found_dtype = device.dtype_of(array)
    except ValidationError as error:
        raise _Mismatch(f"an array of {array.dtype}", f"{dtype} ({error})") from None
    if found_dtype is not dtype:
        raise _Mismatch(found_dtype, dtype)
    if (dims := device.dims_of(array)) != shape.dims and not shape.is_compatible_with(dims):
        raise _Mismatch(f"shape {Shape(dims)}", shape)
    return array
