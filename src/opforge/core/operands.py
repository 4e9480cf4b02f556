"""The inputs that hold data: arrays of any library, Tensors, literals and Handles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from opforge.binding.binder import Binding
from opforge.binding.inference import InputType, Untyped
from opforge.core import kinds
from opforge.data import literals
from opforge.data.dtypes import DType
from opforge.data.handles import Handle
from opforge.data.libraries import CPU, Library, common_device, device_scope, library_of
from opforge.data.literals import Literal
from opforge.data.tensor import unwrap
from opforge.defs.layout import Layout
from opforge.errors import ValidationError


class Operand(NamedTuple):
    """An array on some device. Or a literal or a Handle, which are on none and have no dtype."""

    data: Any
    type: InputType
    device: Library | None

    @staticmethod
    def of(value: Any) -> Operand:
        if isinstance(value, Handle):
            return Operand(value, Untyped("opaque"), None)
        data = unwrap(value)
        device = library_of(data) or CPU
        if device is CPU:
            data = literals.read(data, _require_data)
            if isinstance(data, Literal):
                return Operand(data, Untyped(data.kind), None)
        return Operand(data, device.dtype_of(data), device)

    def to_array(self, dtype: DType) -> Any:
        """A literal becomes a new ndarray of `dtype`. An array or a Handle stays as it is."""
        if isinstance(self.data, Handle) != (dtype.kind == "opaque"):
            found = self.data if isinstance(self.data, Handle) else "the data"
            wanted = "an of.Handle" if dtype.kind == "opaque" else "an array"
            raise ValidationError(f"{found} does not fit {dtype}, whose value is {wanted}")
        if not isinstance(self.data, Literal):
            return self.data
        number = self.data.values.item() if self.data.shape == () else None
        return literals.converter(dtype, lambda _: self.data.to_array(dtype))(number)


def read(binding: Binding, position: int, value: Any) -> tuple[Any, Library | None]:
    """An input of a bound call as an array, and its device, which is None for a literal."""
    try:
        operand = Operand.of(value)
        return operand.to_array(binding.input_types[position]), operand.device
    except ValidationError as error:
        raise about(binding.inputs, position, error) from None


def about(layout: Layout, position: int, error: ValidationError) -> ValidationError:
    return ValidationError(f"input {layout.names[position]}: {error}")


def device_of_call(binding: Binding, devices: Sequence[Library | None]) -> Library:
    """The one device that the inputs are on, but for axes and sizes that are on the host."""
    first = devices[0] if devices else CPU
    if first and devices.count(first) == len(devices):
        return first
    free = range(len(devices)) if device_scope.get().host_data_follows else binding.host_inputs
    devices = [None if place is CPU and i in free else place for i, place in enumerate(devices)]
    return common_device(devices, binding.inputs.names)


def _require_data(item_type: type) -> None:
    """Reading a list of a framework's tensors as data would cut them off from their gradients."""
    if kinds.kind_of(item_type) != kinds.DATA:
        raise ValidationError("it takes one tensor, not a list of them. Stack them first")
