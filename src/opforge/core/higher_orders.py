"""The derivatives of a derived op that follow from what it is."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from opforge.core import derived_ops, linear
from opforge.core.call import BoundCall
from opforge.core.derived_ops import Mode
from opforge.core.handlers import repeat
from opforge.core.tape import Row, pull_back
from opforge.core.unsaved import is_saved
from opforge.errors import DispatchError

if TYPE_CHECKING:
    from opforge.core.op import Op


def inherited_vjp(call: BoundCall, values: Row, seeds: Row, needs: Row) -> list[Any]:
    """The parent's two modes are adjoint: `<c, gradient(x, dy)> = <jvp(x, c), dy>`.

    So to differentiate either side by `x` or `dy`, differentiate the other.
    """
    parent, mode = call.op.parent, Mode.of(call.op.name)
    assert parent
    assert mode
    args = call.binding.inputs.group(values)
    binding, inputs, outputs, given, taking_part = derived_ops.unpack(
        parent.binder, mode, args, call.binding.attrs
    )
    derivative, original, count = parent.derivative, BoundCall(parent, binding), len(inputs)
    flows = binding.differentiable_inputs + binding.differentiable_outputs
    varying = [need and flow for need, flow in zip(needs, flows, strict=False)]

    def other_mode(point: Row) -> Row:
        inputs, outputs = point[:count], point[count:]
        if mode is Mode.FORWARD:
            return derivative.vjp(original, inputs, outputs, seeds, taking_part)
        tangents = [c if part else None for c, part in zip(seeds, taking_part, strict=True)]
        has_tangents, of_ops = [tangent is not None for tangent in tangents], any(varying)
        if not any(has_tangents):
            return [None] * len(given)
        if of_ops and not derivative.has_jvp_of_ops(binding, has_tangents):
            raise _no_second_derivative(call)
        return derivative.jvp(original, inputs, outputs, tangents, of_ops=of_ops)[: len(given)]

    of_given, of_point = pull_back(other_mode, [*inputs, *outputs], varying, given)
    found = zip([*of_point, *of_given], [*varying, *needs[len(varying) :]], strict=True)
    return [gradient if need else None for gradient, need in found]


def has_symmetric_jvp(op: Op) -> bool:
    """Whether it is a true gradient with a gradient of its own, and gets each varying input."""
    if op.parent is None or Mode.of(op.name) is not Mode.REVERSE or not op.derivative.exists:
        return False
    parent = op.parent.op_def
    varying = [arg.name for arg in parent.inputs if arg.name not in parent.not_differentiable]
    return not parent.has_surrogate_gradient and all(is_saved(parent, name) for name in varying)


def symmetric_jvp(call: BoundCall, values: Row, outputs: Row, tangents: Row) -> Row:
    """A Hessian is symmetric, so its product with the tangents is a gradient of the gradient."""
    op, parent, layout = call.op, call.op.parent, call.binding.inputs
    assert parent
    binding, inputs, results, given, taking_part = derived_ops.unpack(
        parent.binder, Mode.REVERSE, layout.group(values), call.binding.attrs
    )
    count, end = len(inputs), len(inputs) + len(results)
    flows = binding.differentiable_inputs
    along = [dx if flow else None for dx, flow in zip(tangents, flows, strict=False)]
    moving = [dx is not None for dx in along]
    if not any(moving):  # an output has a tangent, and no input has
        raise _no_second_derivative(call)
    # The gradient op must give the gradient of each moving input, for that to be differentiated.
    wide = derived_ops.pack(op, binding, moving, [dy is None for dy in given])
    gradients = wide.binding.outputs.unpack(repeat(wide, values))
    seen = call.binding.differentiable_inputs[count : count + binding.visible.count]
    needs = [*taking_part, *seen, *[False] * (len(values) - count - len(seen))]
    found = op.derivative.vjp(wide, values, gradients, along, needs)
    through_outputs = found[count:end]
    terms = [
        found[:count],
        parent.derivative.vjp(
            BoundCall(parent, binding), inputs, results, through_outputs, taking_part
        ),
    ]
    if any(dy is not None for dy in tangents[end:]):
        terms.append(linear.jvp(call, values, outputs, [*[None] * end, *tangents[end:]]))
    return [linear.total(column) for column in zip(*terms, strict=True)]


def _no_second_derivative(call: BoundCall) -> DispatchError:
    assert call.op.parent
    return DispatchError(
        f"has no gradient. To differentiate {call.op.parent.name} twice, give its gradient_op a "
        "gradient, give it a decomposition, declare it .linear(...), or write its gradient with "
        f"ops and no float residual, and register it with @op.gradient{ruled_out(call.op.parent)}"
    ).blame(call.op.name)


def ruled_out(op: Op) -> str:
    """A sentence to append to such advice, if some of it cannot help."""
    if not (op.op_def.has_surrogate_gradient or op.op_def.is_stateful):
        return ""
    reason = "state" if op.op_def.is_stateful else "a surrogate gradient"
    return f". For an op with {reason}, nothing follows from .linear or a decomposition"
