"""What the bridges have in common: from a Call on a framework's tensors to a bound one."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np

from opforge.binding.binder import Binding, Dims
from opforge.binding.inference import InputType
from opforge.binding.signature import docstring_of, signature_of
from opforge.bridges.bound import BoundCall
from opforge.core.call import Call, Operand, Outcome, list_of_tensors
from opforge.core.calling import make_wrapper
from opforge.core.handlers import Frontend, frontend_of
from opforge.core.op import Op
from opforge.data.arrays import Array
from opforge.data.dtypes import INT64, DType
from opforge.data.libraries import CPU
from opforge.errors import ValidationError
from opforge.support import trees

_PLAIN = frozenset({int, float, bool, str, DType})


class Bridge(ABC):
    title: str
    """The framework's name in messages."""
    frontend: Frontend
    """The one that claims the framework's tensors."""

    @abstractmethod
    def launch(self, call: BoundCall, inputs: list[Any]) -> Sequence[Any]:
        """Each input is the framework's tensor, or an ndarray that nobody else has."""

    @abstractmethod
    def dtype_of(self, tensor: Any) -> DType: ...

    @abstractmethod
    def dims_of(self, tensor: Any) -> Dims: ...

    @abstractmethod
    def constant_value(self, tensor: Any) -> Array | None: ...

    def check_type(self, dtype: DType) -> None:  # noqa: B027 (a framework may have every type)
        """Raise if tensors of this type cannot cross."""

    def plain_value(self, value: Any) -> Any:
        """The framework's own spelling of a dtype, a size or a shape, as ops take it."""
        return value

    def frozen_value(self, tensor: Any) -> Array | None:
        """Its value, if a traced program would see the same one on every run."""
        return self.constant_value(tensor)

    def native(self, op: Op, label: str) -> Callable[..., Any]:
        # A framework recompiles when it meets a new function.
        known: Callable[..., Any] | None = op.memo.get((self, label))
        return known or op.memo.setdefault((self, label), _function(self, op, label))

    def shortcut(self, call: Call) -> Callable[..., Any] | None:
        """As `Frontend.shortcut`."""
        return None

    def run(self, call: Call) -> Outcome:
        bound, inputs = self.bind(call)
        return Outcome(bound.binding, self.launch(bound, inputs))

    def bind(self, call: Call) -> tuple[BoundCall, list[Any]]:
        """The arguments for `launch`."""
        inputs, frontend = list(call.inputs), self.frontend
        types: list[InputType] = []
        guests: dict[int, Operand] = {}
        try:
            for position, value in enumerate(inputs):
                if frontend_of(value) is frontend:
                    types.append(self.dtype_of(value))
                else:
                    guests[position] = self._read_guest(value)
                    types.append(guests[position].type)
        except ValidationError as error:
            raise ValidationError(f"input {call.input_names()[len(types)]}: {error}") from None
        if not all(map(_is_plain, call.attrs.values())):
            call = call._replace(attrs=self._read_attrs(call.attrs))
        binding = call.bind(types)
        for dtype in self._types_that_cross(binding, guests):
            self.check_type(dtype)
        if binding.ref_inputs:
            self.check_refs(binding, inputs)
        for position, operand in guests.items():
            # A copy, since a gradient or a lazy framework reads it later.
            inputs[position] = np.array(call.to_array(position, operand, binding))
        constants = [
            inputs[position] if position in guests else self.frozen_value(inputs[position])
            for position in binding.value_inputs
        ]
        return BoundCall(call.op, binding, call.label, tuple(constants)), inputs

    def check_refs(self, binding: Binding, inputs: Sequence[Any]) -> None:
        name, _ = binding.inputs.slots()[binding.ref_inputs[0]]
        raise ValidationError(f"input {name} is a Ref, but a kernel cannot write to {self.title}")

    def _types_that_cross(self, binding: Binding, guests: Container[int]) -> set[DType]:
        """Axes and sizes from NumPy are int64, and are welcome even where that type is not."""
        return {
            dtype
            for position, dtype in enumerate(binding.input_types)
            if not (dtype is INT64 and position in guests and position in binding.value_inputs)
        }.union(binding.output_types)

    def _read_guest(self, value: Any) -> Operand:
        """An input that is not the framework's: an ndarray, a Tensor or a literal."""
        if frontend_of(value):
            kind = f"{type(value).__module__.partition('.')[0]} {type(value).__name__}"
            raise ValidationError(f"this {kind} cannot be mixed with {self.title}")
        operand = Operand.of(trees.map_leaves(self._read_leaf, value))
        if operand.device not in (None, CPU):
            raise ValidationError(f"data on {operand.device} cannot be mixed with {self.title}")
        return operand

    def _read_leaf(self, leaf: Any) -> Any:
        if frontend_of(leaf):
            raise list_of_tensors()
        return self.plain_value(leaf)

    def _read_attrs(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        def read(name: str, value: Any) -> Any:
            if frontend_of(value) is not self.frontend:
                return self.plain_value(value)
            raise ValidationError(
                f"attr {name} is a tensor of {self.title}, but an attr is a constant. "
                "Pass a Python value, and in a traced function make that argument static"
            )

        return {
            name: trees.map_leaves(functools.partial(read, name), attrs[name]) for name in attrs
        }


def _is_plain(value: Any) -> bool:
    kind = type(value)
    return kind in _PLAIN or (kind in (list, tuple) and _PLAIN.issuperset(map(type, value)))


def _function(bridge: Bridge, op: Op, label: str) -> Callable[..., Any]:
    function = make_wrapper(op, label, bridge.frontend)
    function.__doc__ = docstring_of(op.op_def)
    vars(function)["__signature__"] = signature_of(op.op_def)
    return function
