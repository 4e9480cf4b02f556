"""Runs a kernel, with the checks that are always on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opforge.binding.binder import Binding
from opforge.data.libraries import CPU, Device
from opforge.data.shapes import Shape
from opforge.dispatch.kernel import Kernel
from opforge.dispatch.outputs import check_outputs
from opforge.errors import KernelError, ValidationError
from opforge.support.messages import shorten


def input_devices(binding: Binding, device: Device) -> tuple[Device, ...]:
    """Where a kernel for `device` finds each of its inputs."""
    return tuple(
        [CPU if i in binding.host_inputs else device for i in range(len(binding.input_types))]
    )


class Launcher:
    """A kernel that is ready to run for one binding on one device."""

    def __init__(self, kernel: Kernel, binding: Binding, device: Device) -> None:
        self.kernel, self.binding, self.device = kernel, binding, device
        self.input_devices = input_devices(binding, device)
        self.output_device = CPU if kernel.options.host_outputs else device
        try:
            self.function = kernel.instantiate(binding, device)
        except Exception as error:
            raise self.failure(error) from error

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """Run on inputs that are read-only already. The outputs may be views of them."""
        shapes = self.binding.shapes_from(inputs)
        try:
            result = self.function(*self.binding.inputs.group(inputs))
        except Exception as error:
            raise self.failure(error) from error
        return self.check(result, shapes)

    def run_isolated(self, inputs: Sequence[Any], keep_refs: bool = False) -> list[Any]:
        """Run on a caller's arrays, and give outputs that share no memory with them."""
        places, refs, home = self.input_devices, self.binding.ref_inputs, self.output_device
        views = [x if i in refs else places[i].read_only(x) for i, x in enumerate(inputs)]
        outputs = self.run(views)
        detached = home.detach(outputs, [x for i, x in enumerate(inputs) if places[i] is home])
        if keep_refs:
            for position, (_, arg) in enumerate(self.binding.outputs.slots()):
                if arg.is_ref and any(outputs[position] is inputs[i] for i in refs):
                    detached[position] = outputs[position]
        return detached

    @property
    def simple_dtype(self) -> np.dtype[Any] | None:
        """`plain_dtype`, if moreover no input is a list, nor decides a shape by its value."""
        has_lists = any(length is not None for length in self.binding.inputs.lengths)
        return None if has_lists or self.binding.value_inputs else self.plain_dtype

    @property
    def plain_dtype(self) -> np.dtype[Any] | None:
        """The output's dtype, if the op is simple enough for callers to unroll `run`.

        That means ndarrays in and one out. Such a caller passes to `check` any result that is not
        plainly right.
        """
        binding = self.binding
        is_simple = (
            self.device is CPU
            and not binding.ref_inputs
            and binding.outputs.lengths == (None,)
            and binding.output_types[0].kind not in ("string", "opaque")
        )
        return binding.output_types[0].numpy if is_simple else None

    def check(self, result: Any, shapes: Sequence[Shape]) -> list[Any]:
        try:
            return check_outputs(result, self.binding, self.output_device, shapes)
        except ValidationError as error:
            raise KernelError(f"{self.kernel} returned {error}") from None

    def failure(self, error: Exception) -> KernelError:
        detail = shorten(str(error), 600)
        if "read-only" in detail:
            detail += ". A kernel may write only to inputs declared as Ref(T)"
        message = f"{self.kernel} raised {type(error).__name__}"
        return KernelError(f"{message}: {detail}" if detail else message)
