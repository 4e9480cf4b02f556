"""What follows from an op's being linear in some of its inputs."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from opforge.binding.binder import Binding
from opforge.core import handlers
from opforge.core.call import BoundCall
from opforge.core.handlers import filled
from opforge.core.tape import Row
from opforge.data import operators
from opforge.errors import ValidationError

if TYPE_CHECKING:
    from opforge.core.op import Op


def sets_of(op: Op, binding: Binding) -> list[list[int]]:
    """The positions of each set of inputs that the op is linear in."""
    op_def = binding.op_def
    names = [[name] for name in dict.fromkeys(op_def.linear)]
    if op.parent:  # a derived op is linear in all the derivatives that it is given, together
        parent = op.parent.op_def
        names = [[arg.name for arg in op_def.inputs[len(parent.inputs) + len(parent.results) :]]]
    slots = list(enumerate(arg.name for _, arg in binding.inputs.slots))
    return [[position for position, name in slots if name in group] for group in names]


def groups(op: Op, binding: Binding, needs: Row) -> list[list[int]]:
    """Those sets that `needs` marks some of, or none if it marks any other input."""
    found = sets_of(op, binding)
    covered = {position for group in found for position in group}
    if not all(position in covered for position, need in enumerate(needs) if need):
        return []
    return [group for group in found if any(needs[position] for position in group)]


def is_repeatable(op: Op) -> bool:
    """Whether another call applies the same map. A derived op gets what its parent drew."""
    return bool(op.parent) or not op.op_def.is_stateful


def jvp(call: BoundCall, inputs: Row, outputs: Row, tangents: Row) -> list[Any]:
    """The op itself, on the tangents of each group in turn."""
    binding, terms = call.binding, []
    for group in groups(call.op, binding, [tangent is not None for tangent in tangents]):
        replaced = [tangents[i] if i in group else value for i, value in enumerate(inputs)]
        result = handlers.repeat(call._replace(name=None), filled(replaced, inputs))
        terms.append(binding.outputs.unpack(result)[: binding.visible.count])
    columns = zip(zip(*terms, strict=True), binding.differentiable_outputs, strict=False)
    return [total(column) if varies else None for column, varies in columns]


def total(terms: Row) -> Any:
    """The sum of those that are not None, or None."""
    present = [term for term in terms if term is not None]
    return functools.reduce(functools.partial(operators.apply, "add"), present) if present else None


def transposed(call: BoundCall, inputs: Row, zeros: Row, seeds: Row, needs: Row) -> list[Any]:
    """The adjoint. The inputs that `needs` marks are zeros, and `zeros` are like the outputs."""
    binding = call.binding
    if len(groups(call.op, binding, needs)) != 1 or not is_repeatable(call.op):
        marked = zip(binding.inputs.slots, needs, strict=True)
        names = dict.fromkeys(repr(arg.name) for (_, arg), need in marked if need)
        raise ValidationError(
            f"it cannot be transposed in {' and '.join(names)}. That takes an op with no state, "
            "and one input that it declares .linear(...)"
        ).blame(call.op.name)
    # A gradient is the same at every point. But any other result may still say something.
    is_plain = all(binding.differentiable_outputs) and not binding.op_def.residuals
    outputs = zeros if is_plain else binding.outputs.unpack(handlers.repeat(call, inputs))
    return call.op.derivative.vjp(call, inputs, outputs, seeds, needs)
