"""The gradient of a derived op that has no rule of its own follows from its parent's other mode.

The two modes are adjoint: `<c, gradient(x, dy)> = <jvp(x, c), dy>`. So to differentiate either side
by `x` or `dy`, differentiate the other.
"""

from __future__ import annotations

from typing import Any

from opforge.core import derived_ops
from opforge.core.call import BoundCall
from opforge.core.derived_ops import Mode
from opforge.core.tape import Row, pull_back
from opforge.errors import DispatchError


def inherited_vjp(call: BoundCall, values: Row, seeds: Row, needs: Row) -> list[Any]:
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


def _no_second_derivative(call: BoundCall) -> DispatchError:
    assert call.op.parent
    return DispatchError(
        f"has no gradient. To differentiate {call.op.parent.name} twice, give its gradient_op a "
        "gradient, give it a decomposition, declare it .linear(...), or write its gradient with "
        "ops and no float residual, and register it with @op.gradient"
    ).blame(call.op.name)
