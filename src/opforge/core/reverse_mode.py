"""Where the gradient of one call comes from."""

from __future__ import annotations

import functools
import operator
from typing import Any

from opforge.core import derived_ops, higher_orders, unsaved
from opforge.core.call import BoundCall
from opforge.core.derived_ops import Mode, has_live_residuals
from opforge.core.handlers import filled
from opforge.core.tape import Row, pull_back
from opforge.errors import NotCoveredError

_is_none = functools.partial(operator.is_, None)


def gradients(
    call: BoundCall, inputs: Row, outputs: Row, seeds: Row, needs: Row, fuse: bool = False
) -> list[Any]:
    """See `Derivative.vjp`."""
    binding, derivative = call.binding, call.op.derivative
    if binding.op_def.not_differentiable or binding.op_def.residuals:
        flows = binding.differentiable_outputs[: binding.visible.count]
        seeds = [dy if varies else None for dy, varies in zip(seeds, flows, strict=False)]
    if all(map(_is_none, seeds)):
        return [None] * len(needs)
    inputs, outputs = unsaved.kept(binding, inputs, outputs)
    if derivative.kernel_op or fuse or (derivative.rule and has_live_residuals(binding)):
        derived = derivative.kernel_op or derived_ops.fused(call.op, Mode.REVERSE)
        # A user's rule gets zeros for unused outputs. In what is derived, they could turn into NaN.
        is_derived = derivative.is_in_ops or not derivative.origin
        unused = list(map(_is_none, seeds)) if is_derived else ()
        found = derived_ops.run(derived, binding, inputs, outputs, seeds, needs, unused)
        return [gradient if need else None for gradient, need in zip(found, needs, strict=True)]
    return by_ops(call, inputs, outputs, seeds, needs)


def by_ops(call: BoundCall, inputs: Row, outputs: Row, seeds: Row, needs: Row) -> list[Any]:
    binding, derivative = call.binding, call.op.derivative
    if derivative.rule:
        return derivative.rule.apply(binding, inputs, outputs, filled(seeds, outputs), needs)
    if in_ops := derivative.in_ops(binding):
        function = functools.partial(in_ops.visible_outputs, binding)
        try:
            return filled(pull_back(function, inputs, needs, seeds)[1], inputs, needs)
        except NotCoveredError:
            if not call.op.parent:
                raise
    return higher_orders.inherited_vjp(call, inputs, seeds, needs)
