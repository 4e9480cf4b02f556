"""Where the tangents of one call come from."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from opforge.binding.binder import Binding
from opforge.core import derived_ops, higher_orders, linear, reverse_mode, unsaved
from opforge.core.call import BoundCall
from opforge.core.derived_ops import Mode, has_live_residuals
from opforge.core.handlers import filled
from opforge.core.tape import Row, Tracer, pull_back, push_forward
from opforge.errors import DispatchError
from opforge.plugins import is_standard

if TYPE_CHECKING:
    from opforge.core.op import Op

Source: TypeAlias = Callable[[BoundCall, Row, Row, Row], Row]
"""From a call, its inputs, its outputs and the inputs' tangents to those of the outputs."""


def source(op: Op, binding: Binding, needs: Row, of_ops: bool = False) -> Source | None:
    """The best one, when these inputs have tangents. See `Derivative.jvp` for `of_ops`."""
    derivative = op.derivative
    if derivative.jvp_op and not of_ops:
        return _by_derived_op
    if is_linear(op) and linear.groups(op, binding, needs):
        return linear.jvp
    if derivative.rule and not has_live_residuals(binding):
        return by_transposing
    if derivative.rule and not of_ops:
        return _by_derived_op
    if (found := _last_resort(op, bool(derivative.in_ops(binding)))) or of_ops:
        return found
    return higher_orders.symmetric_jvp if higher_orders.has_symmetric_jvp(op) else None


def has_source_for_all(op: Op) -> bool:
    """Whether there is one whichever inputs have tangents."""
    derivative = op.derivative
    return bool(derivative.jvp_op or derivative.rule or _last_resort(op, derivative.is_in_ops))


def is_linear(op: Op) -> bool:
    """Whether calling the op on the tangents of its linear inputs gives forward mode."""
    return linear.is_repeatable(op) and not _has_surrogate(op)


def inputs_read(op: Op, binding: Binding, needs: Row) -> tuple[int, ...]:
    """The positions of those that forward mode reads although the op may not save them."""
    chosen = binding.op_def.saves is not None and source(op, binding, needs)
    if chosen not in (linear.jvp, _by_decomposition):
        return ()
    groups = linear.groups(op, binding, needs) if chosen is linear.jvp else []
    replaced = groups[0] if len(groups) == 1 else ()
    return tuple(position for position in range(len(needs)) if position not in replaced)


def missing(op: Op) -> DispatchError:
    remedy = (
        "Give it an @op.jvp_kernel, declare it .linear(...), or write its gradient with "
        f"differentiable ops and register it with @op.gradient{higher_orders.ruled_out(op)}"
    )
    if op.parent:
        remedy = (
            f"Give {op.parent.name} an @op.gradient_op.jvp_kernel, or have it save all its inputs"
        )
    return DispatchError(f"has no forward-mode derivative (jvp, jacfwd). {remedy}").blame(op.name)


def _last_resort(op: Op, is_in_ops: bool) -> Source | None:
    derivative = op.derivative
    # With state, running the decomposition might draw other numbers than the op's own rule saw.
    disagrees = _has_surrogate(op) or (op.op_def.is_stateful and derivative.origin)
    if is_in_ops and not disagrees:
        return _by_decomposition
    if derivative.kernel_op:
        return by_transposing if derivative.kernel_op.derivative.exists else None
    return by_transposing if op.parent and not derivative.exists else None


def _has_surrogate(op: Op) -> bool:
    return op.op_def.has_surrogate_gradient and op.derivative.origin is not None


def _by_derived_op(call: BoundCall, inputs: Row, outputs: Row, tangents: Row) -> Row:
    derived = call.op.derivative.jvp_op or derived_ops.fused(call.op, Mode.FORWARD)
    inputs, outputs = unsaved.kept(call.binding, inputs, outputs)
    needs = [tangent is not None for tangent in tangents]
    return derived_ops.run(derived, call.binding, inputs, outputs, tangents, needs)


def _by_decomposition(call: BoundCall, inputs: Row, outputs: Row, tangents: Row) -> Row:
    in_ops = call.op.derivative.in_ops(call.binding)
    assert in_ops
    function = functools.partial(in_ops.visible_outputs, call.binding)
    return push_forward(function, inputs, tangents)[1]


def by_transposing(call: BoundCall, inputs: Row, outputs: Row, tangents: Row) -> Row:
    """A gradient is linear in its seeds, so its own gradient gives forward mode."""
    binding, needs = call.binding, [tangent is not None for tangent in tangents]
    inputs, outputs = unsaved.kept(binding, inputs, outputs)
    flows = binding.differentiable_outputs[: binding.visible.count]

    def gradients(seeds: Row) -> Row:
        rule = call.op.derivative.rule
        if not rule:
            return reverse_mode.gradients(call, inputs, outputs, seeds, needs)
        found = reverse_mode.by_ops(call, inputs, outputs, seeds, needs)
        # Either the gradient is zero, or the rule took its seeds for constants on the way.
        if not (is_standard(rule.origin) or any(isinstance(x, Tracer) for x in found)):
            raise missing(call.op)
        return found

    return pull_back(gradients, filled([None] * len(flows), outputs), flows, tangents)[1]
