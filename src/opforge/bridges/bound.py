"""All that is decided about a call before its tensors have values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from opforge.autodiff.rules import input_gradients, require_gradient
from opforge.binding.binder import Binding, Dims
from opforge.bridges import running
from opforge.core import handlers as frontends
from opforge.core.call import Call
from opforge.core.op import Op
from opforge.data.arrays import Array
from opforge.data.libraries import CPU, Device
from opforge.data.shapes import Shape
from opforge.errors import OpForgeError, ValidationError
from opforge.support.caching import remember


class BoundCall(NamedTuple):
    """A framework calls back at a time of its own, so each method names the op in its errors."""

    op: Op
    binding: Binding
    label: str
    constants: tuple[Array | None, ...]
    """For each of the binding's `value_inputs`, its value if that is known already."""

    @property
    def has_effects(self) -> bool:
        """Whether a compiler must not drop, merge or reorder the call."""
        op_def = self.binding.op_def
        return op_def.is_stateful or not op_def.outputs

    def output_shapes(self, dims: Sequence[Dims]) -> tuple[Shape, ...]:
        try:
            return self.binding.output_shapes(tuple(dims), self.constants)
        except OpForgeError as error:
            raise error.blame(self.op.name)  # noqa: B904 (it keeps its cause)

    def require_kernel(self) -> None:
        try:
            self.op.select(self.binding, CPU, self.label)
        except OpForgeError as error:
            raise error.blame(self.op.name)  # noqa: B904 (it keeps its cause)

    def compute(self, arrays: Sequence[Any], device: Device = CPU) -> list[Any]:
        """Run the kernel. The results share no memory with `arrays`."""
        op, binding, label, _ = self
        try:
            return running.run(op, binding, label, device, arrays)
        except OpForgeError as error:
            raise error.blame(op.name)  # noqa: B904 (it keeps its cause)

    def repeat(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """Make the call again, on inputs of any kind."""
        op, binding, label, _ = self
        call = Call(op, inputs, binding.inputs.lengths, binding.attrs, label=label)
        try:
            return frontends.run(call).outputs
        except OpForgeError as error:
            raise error.blame(op.name)  # noqa: B904 (it keeps its cause)

    def gradients(
        self,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        output_gradients: Sequence[Any],
        needs: Sequence[bool],
    ) -> list[Any]:
        """As `input_gradients`, whose rule gets to see the axes and sizes that are constants."""
        binding, inputs = self.binding, list(inputs)
        for position, constant in zip(binding.value_inputs, self.constants, strict=True):
            if constant is not None and binding.input_types[position].kind == "int":
                inputs[position] = constant
        return input_gradients(self.op, binding, inputs, outputs, output_gradients, needs)

    def gradient_call(self, needs: tuple[bool, ...]) -> BoundCall | None:
        """The one call that `gradients` would make, if the gradient is a kernel."""
        op, key = self.op, (self.binding, needs)
        if op.gradient_rule or not op.gradient_op:
            return None
        calls: dict[Any, BoundCall] = op.gradient_op.memo.setdefault(BoundCall, {})
        return calls.get(key) or remember(calls, key, _gradient_call(op, op.gradient_op, *key))

    def unknown_shape(self, position: int, shape: Shape, need: str) -> ValidationError:
        """The error for an output that has too vague a shape for the framework."""
        name, _ = self.binding.outputs.slots()[position]
        slots = self.binding.inputs.slots()
        pairs = zip(self.binding.value_inputs, self.constants, strict=True)
        remedy = "Declare its shape with a pattern or a shape function"
        known = f"output {name} is known only to be {shape}"
        if shape.rank is None:
            known = f"the rank of output {name} is unknown"
            remedy += ". If it has an input's shape, write T[...] in place of T on both"
        if unknown := [slots[i][0] for i, constant in pairs if constant is None]:
            remedy = f"Pass {' and '.join(unknown)} as plain numbers, not as tensors"
        return ValidationError(f"{need}, but {known}. {remedy}").blame(self.op.name)


def _gradient_call(op: Op, derived: Op, binding: Binding, needs: tuple[bool, ...]) -> BoundCall:
    require_gradient(op, binding)
    types = binding.input_types + 2 * binding.output_types
    lengths = binding.inputs.lengths + 2 * binding.outputs.lengths
    attrs = {**binding.attrs, derived.op_def.attrs[-1].name: needs}
    return BoundCall(derived, derived.binder.bind(types, lengths, attrs), "", ())
