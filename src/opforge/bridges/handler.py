"""What the handlers of the frameworks have in common: data and attrs beside their tensors."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from opforge.binding.binder import Binding
from opforge.binding.inference import InputType
from opforge.binding.signature import docstring_of
from opforge.bridges.casting import POLICIES, Policy, restored_types
from opforge.bridges.routes import Route
from opforge.core import operands, results
from opforge.core.call import BoundCall, Call
from opforge.core.calling import Variant
from opforge.core.handlers import Handler, Prepared, constant_value, handler_of, is_data
from opforge.core.op import Op
from opforge.core.operands import Operand
from opforge.data import tickets
from opforge.data.arrays import Array
from opforge.data.dtypes import INT64, DType
from opforge.data.handles import Handle
from opforge.data.libraries import CPU
from opforge.data.shapes import Shape
from opforge.data.symbols import is_symbol
from opforge.defs.op_def import OpDef
from opforge.dispatch.selection import DEPLOYING, Demand
from opforge.errors import ValidationError
from opforge.support import trees


class FrameworkHandler(Handler):
    precedence = 1
    title: str
    """The framework's tensors, in messages."""
    policy: Policy | None = None
    """The casts that the framework itself makes."""

    @abstractmethod
    def launch(self, call: BoundCall, inputs: list[Any]) -> Sequence[Any]:
        """Each input is the framework's tensor, or an ndarray that nobody else has."""

    def zeros_like(self, value: Any) -> Any:
        return self.blank(value)(0)  # the framework's own, which its compiler sees through

    def check_type(self, dtype: DType) -> None:
        """Raise if tensors of this type cannot cross."""

    def check_refs(self, binding: Binding, inputs: Sequence[Any]) -> None:
        name = binding.inputs.names[binding.ref_inputs[0]]
        raise ValidationError(f"input {name} is a Ref, but a kernel cannot write to {self.title}")

    def plain_value(self, value: Any) -> Any:
        """The framework's own spelling of a dtype, a size or a shape, as ops take it."""
        return value

    def frozen_value(self, tensor: Any) -> Array | None:
        """Its value, if a traced program would see the same one on every run."""
        return self.constant_value(tensor)

    def native(self, op: Op, label: str) -> Callable[..., Any]:
        """The same function each time, since a framework recompiles when it meets a new one."""
        if (self, label) not in op.memo:
            function = Variant(op, label, self)
            function.__doc__ = docstring_of(op.op_def)
            op.memo.setdefault((self, label), function)
        return op.memo[self, label]  # type: ignore[no-any-return]

    def bind(self, call: Call) -> BoundCall:
        op_def = call.op.op_def
        attrs = {name: self._plain_attr(op_def, name, value) for name, value in call.attrs.items()}
        call = call._replace(attrs=attrs)
        try:
            bound = super().bind(call)
        except ValidationError:
            if not (policies := self._policies_for(call.inputs)):
                raise
            types = list(map(self.type_of, call.inputs))
            for policy in policies:
                types = policy.types(call, types)
            bound = call.bind(types)
        if bound.binding.has_handles:
            self._refuse_handles(bound.binding)
        return bound

    def type_of(self, value: Any) -> InputType:
        if handler_of(value) is self:
            return self.dtype_of(value)
        if not is_data(value):
            kind = f"{type(value).__module__.partition('.')[0]} {type(value).__name__}"
            raise ValidationError(f"this {kind} cannot be mixed with {self.title}")
        operand = Operand.of(trees.map_leaves(self.plain_value, value))
        if operand.device not in (None, CPU):
            raise ValidationError(f"data on {operand.device} cannot be mixed with {self.title}")
        return operand.type

    def prepare(self, call: BoundCall, inputs: Sequence[Any]) -> Prepared:
        binding = call.binding
        guests = [position for position, value in enumerate(inputs) if is_data(value)]
        # Axes and sizes from NumPy are int64, and are welcome even where that type is not.
        crossing = {
            dtype
            for position, dtype in enumerate(binding.input_types)
            if not (dtype is INT64 and position in guests and position in binding.value_inputs)
        }.union(binding.output_types)

        casts = self.misfits(binding, inputs)
        given = {i: self.dtype_of(x) for i, x in enumerate(inputs) if i not in guests}
        restored = restored_types(binding, given) if casts else {}
        package, count = results.packager(binding), len(binding.inputs.args)
        plain_attr = functools.partial(self._plain_attr, binding.op_def)

        def process(*args: Any) -> Any:
            if binding.numbers:
                args = (*args[:count], *map(plain_attr, call.op.binder.numbers, args[count:]))
            made, inputs = call.given(args)
            for dtype in crossing:  # a framework's settings may change between calls
                self.check_type(dtype)
            if binding.ref_inputs:
                self.check_refs(binding, inputs)
            restorer = self._fit(made, inputs, casts) if casts else None
            for position in guests:
                data = trees.map_leaves(self.plain_value, inputs[position])
                # A copy, since a gradient or a lazy framework reads it later.
                inputs[position] = np.array(operands.read(binding, position, data)[0])
            if binding.value_inputs:
                made = self._with_constants(made, inputs)
            outputs = self.launch(made, inputs)
            if restorer:
                outputs = [
                    restorer.cast(y, restored[i]) if i in restored else y
                    for i, y in enumerate(outputs)
                ]
            return package(outputs)

        return process

    def misfits(self, binding: Binding, inputs: Sequence[Any]) -> list[int]:
        """The positions of the tensors that are to be cast."""
        pairs = enumerate(zip(inputs, binding.input_types, strict=True))
        return [i for i, (x, dtype) in pairs if not is_data(x) and self.dtype_of(x) is not dtype]

    def _policies_for(self, inputs: Sequence[Any]) -> list[Policy]:
        policies = filter(None, (self.policy, *POLICIES))
        return [policy for policy in policies if any(map(policy.applies_to, inputs))]

    def _fit(self, call: BoundCall, inputs: list[Any], positions: Sequence[int]) -> Policy | None:
        """Cast these inputs. Gives the policy that is to cast the results back, if one is."""
        binding, given = call.binding, list(inputs)
        for position in positions:
            tensor, dtype = given[position], binding.input_types[position]
            policy = next(reversed(self._policies_for([tensor])), None)
            inputs[position] = policy.cast(tensor, dtype) if policy else None
            if inputs[position] is None:
                self._refuse_cast(call, given, position)
        return policy if policy and policy.restores_results else None

    def _refuse_cast(self, call: BoundCall, inputs: Sequence[Any], position: int) -> NoReturn:
        """With the binder's own message, unless a type attr was given."""
        binding = call.binding
        Handler.bind(self, call.unbound(inputs))
        raise ValidationError(
            f"input {binding.inputs.names[position]} is {self.dtype_of(inputs[position])}, "
            f"but must be {binding.input_types[position]}. Arrays are never cast silently"
        )

    def foresee(self, call: BoundCall, inputs: Sequence[Any]) -> tuple[Demand, str]:
        route = self.route_of(self._with_constants(call, inputs), inputs)
        return route.foreseen() if route else super().foresee(call, inputs)

    def route_of(self, call: BoundCall, inputs: Sequence[Any]) -> Route | None:
        """The one that the call takes while it is traced, if any kernel takes these tensors."""
        return None

    def _with_constants(self, call: BoundCall, inputs: Sequence[Any]) -> BoundCall:
        values = [inputs[position] for position in call.binding.value_inputs]
        constants = [
            x
            if type(x) is np.ndarray
            else constant_value(x)
            if is_data(x)
            else self.frozen_value(x)
            for x in values
        ]
        return call._replace(constants=tuple(constants))

    def __reduce__(self) -> str:
        return "HANDLER"

    def _refuse_handles(self, binding: Binding) -> None:
        names = [f"input {name}" for name in binding.inputs.names]
        names += [f"output {name}" for name in binding.outputs.names]
        for name, dtype in zip(names, binding.input_types + binding.output_types, strict=True):
            if dtype.kind == "opaque":
                raise ValidationError(
                    f"{name} is a Handle, of type {dtype}, which cannot be mixed with {self.title}"
                )

    def _plain_attr(self, op_def: OpDef, name: str, value: Any) -> Any:
        if type(value) is float or type(value) is int:
            return value
        return trees.map_leaves(functools.partial(self._plain_element, op_def, name), value)

    def _plain_element(self, op_def: OpDef, name: str, value: Any) -> Any:
        is_free = name in op_def.free_attrs and op_def.attr(name).kind in ("int", "shape")
        if is_free and is_symbol(value):
            return value  # so that one compiled program serves all its values
        if isinstance(value, Handle):
            raise ValidationError(
                f"attr {name} is a Handle, which cannot be mixed with {self.title}"
            )
        if handler_of(value) is not self:
            return self.plain_value(value)
        raise ValidationError(
            f"attr {name} is a tensor of {self.title}, but an attr is a constant. "
            "Pass a Python value, and in a traced function make that argument static"
        )


def tie_tickets(call: BoundCall, tensors: Sequence[Any], arrays: Sequence[Array]) -> None:
    """For a framework that has copied a kernel's results into tensors."""
    if call.binding.op_def.ticketed:
        count = call.binding.visible.count
        for tensor, array in zip(tensors[count:], arrays[count:], strict=True):
            if array.ndim == 0:
                tickets.tie(tensor, array)


def refuse_tickets(op: Op, compiler: str) -> None:
    """For an op, or a derived op of it, whose residuals a compiler is about to store."""
    while op.parent and not op.op_def.ticketed:
        op = op.parent
    for position in op.op_def.ticketed:
        raise ValidationError(
            f"residual {op.op_def.results[position].name} is a Handle, which {compiler} cannot "
            "store for the derivative. Differentiate the op eagerly, or return arrays instead"
        ).blame(op.name)


def needs_python(artefact: str, name: str) -> str:
    """The message for a kernel that cannot be stored."""
    return (
        f"cannot be saved: {artefact} cannot hold {name}'s Python kernel. Save the model inside "
        f"`with of.deployable():`, and {DEPLOYING} if it has neither"
    )


def unknown_shape(call: BoundCall, position: int, shape: Shape, need: str) -> ValidationError:
    """The error for an output that has too vague a shape for the framework."""
    binding = call.binding
    name = binding.outputs.names[position]
    remedy = "Declare its shape with a pattern or a shape function"
    known = f"output {name} is known only to be {shape}"
    if shape.rank is None:
        known = f"the rank of output {name} is unknown"
        remedy += ". If it has an input's shape, write T[...] in place of T on both"
    pairs = zip(binding.value_inputs, call.constants, strict=True)
    if unknown := [binding.inputs.names[i] for i, constant in pairs if constant is None]:
        remedy = f"Pass {' and '.join(unknown)} as plain numbers, not as tensors"
    return ValidationError(f"{need}, but {known}. {remedy}").blame(call.op.name)
