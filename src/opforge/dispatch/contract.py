"""What a kernel owes its caller, in full. A launcher asks here unless all is plainly well."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from attrs import frozen

from opforge.binding.binder import Binding
from opforge.data.libraries import Library
from opforge.data.shapes import Shape
from opforge.dispatch.kernel import Kernel
from opforge.dispatch.outputs import check_outputs
from opforge.errors import KernelError, ValidationError
from opforge.support.messages import shorten

Sharing: TypeAlias = Literal["nothing", "refs", "anything"]
"""What the outputs may share memory with. Within a plan they need not be copies."""


@frozen(eq=False)
class Contract:
    """Arguments and results are in the kernel's own form, with a list for a list arg."""

    kernel: Kernel
    binding: Binding
    input_devices: tuple[Library, ...]
    output_device: Library

    def shapes(self, args: Sequence[Any]) -> tuple[Shape, ...]:
        """Check the shapes of the inputs, and give those that the outputs must have."""
        return self.binding.shapes_from(self.binding.inputs.spread(args))

    def failure(self, error: Exception) -> KernelError:
        detail = shorten(str(error), 600)
        if "read-only" in detail:
            detail += ". A kernel may write only to inputs declared as Ref(T)"
        message = f"{self.kernel} raised {type(error).__name__}"
        return KernelError(f"{message}: {detail}" if detail else message)

    def checked(self, result: Any, shapes: Sequence[Shape]) -> Any:
        try:
            outputs = check_outputs(result, self.binding, self.output_device, shapes)
        except ValidationError as error:
            raise KernelError(f"{self.kernel} returned {error}") from None
        return self.binding.outputs.pack(outputs)

    def detached(self, result: Any, args: Sequence[Any], sharing: Sharing) -> Any:
        if sharing == "anything":
            return result
        binding, home = self.binding, self.output_device
        inputs, outputs = binding.inputs.spread(args), binding.outputs.unpack(result)
        beside = [x for x, place in zip(inputs, self.input_devices, strict=True) if place is home]
        copies = home.detach(outputs, beside)
        if sharing == "refs":
            for position, (_, arg) in enumerate(binding.outputs.slots()):
                if arg.is_ref and any(outputs[position] is inputs[i] for i in binding.ref_inputs):
                    copies[position] = outputs[position]
        return binding.outputs.pack(copies)
