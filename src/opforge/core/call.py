"""One call of an op, in the form that every frontend gets it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from opforge.binding.binder import Binding
from opforge.binding.inference import InputType, Untyped
from opforge.data import literals
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.libraries import CPU, Device, common_device, device_of
from opforge.data.literals import Literal
from opforge.data.tensor import unwrap
from opforge.defs.op_def import Layout
from opforge.errors import ValidationError
from opforge.support.scope import device_scope

if TYPE_CHECKING:
    from opforge.core.op import Op
    from opforge.graph.node import Node

framework_tensor_tests: list[Callable[[type], bool]] = []
"""Each tells the types of one framework's tensors."""


def list_of_tensors() -> ValidationError:
    """Reading a list of a framework's tensors as data would cut them off from their gradients."""
    return ValidationError("it takes one tensor, not a list of them. Stack them first")


def _check_list_item(cls: type) -> None:
    if any(test(cls) for test in framework_tensor_tests):
        raise list_of_tensors()


class Operand(NamedTuple):
    """An input that holds data: an array on some device, or a literal, which is on none."""

    data: Any
    type: InputType
    device: Device | None

    @staticmethod
    def of(value: Any) -> Operand:
        data = unwrap(value)
        device = device_of(data) or CPU
        if device is CPU:
            data = literals.read(data, _check_list_item)
            if isinstance(data, Literal):
                return Operand(data, Untyped(data.kind), None)
        return Operand(data, device.dtype_of(data), device)

    def to_array(self, dtype: DType) -> Any:
        """A literal becomes an ndarray of `dtype`. An array stays as it is."""
        if self.device:
            return self.data
        if self.data.shape == () and type(number := self.data.values.item()) in (int, float):
            return _scalar(number, number == 0 and repr(number), dtype).copy()
        return self.data.to_array(dtype)


@functools.lru_cache(maxsize=512, typed=True)
def _scalar(number: float, sign_of_zero: object, dtype: DType) -> Array:
    """Numbers recur, as in `x * 2`, and converting one costs more than most small kernels."""
    array: Array = Operand.of(number).data.to_array(dtype)
    return array


class Call(NamedTuple):
    op: Op
    inputs: Sequence[Any]
    """In one flat row, with list args spread out."""
    lengths: tuple[int | None, ...]
    """For each arg, how many of the inputs it holds, or None if it is not a list."""
    attrs: Mapping[str, Any]
    """As the caller gave them: not yet checked, and without defaults."""
    name: str | None = None
    label: str = ""

    def bind(self, types: Sequence[InputType]) -> Binding:
        return self.op.binder.bind(tuple(types), self.lengths, self.attrs)

    @property
    def layout(self) -> Layout:
        return Layout(self.op.op_def.inputs, self.lengths)

    def input_names(self) -> list[str]:
        return [name for name, _ in self.layout.slots()]

    def operand(self, position: int) -> Operand:
        try:
            return Operand.of(self.inputs[position])
        except ValidationError as error:
            raise self._about(position, error) from None

    def to_array(self, position: int, operand: Operand, binding: Binding) -> Array:
        try:
            array: Array = operand.to_array(binding.input_types[position])
        except ValidationError as error:
            raise self._about(position, error) from None
        return array

    def device(self, devices: Sequence[Device | None], binding: Binding) -> Device:
        """The one device that the inputs are on, but for axes and sizes that are on the host."""
        first = devices[0] if devices else CPU
        if first and devices.count(first) == len(devices):
            return first
        free = range(len(devices)) if device_scope.get().host_data_follows else binding.host_inputs
        devices = [None if place is CPU and i in free else place for i, place in enumerate(devices)]
        return common_device(devices, self.input_names())

    def _about(self, position: int, error: ValidationError) -> ValidationError:
        return ValidationError(f"input {self.input_names()[position]}: {error}")


class Outcome(NamedTuple):
    binding: Binding
    outputs: Sequence[Any]
    """In one flat row."""
    node: Node | None = None
