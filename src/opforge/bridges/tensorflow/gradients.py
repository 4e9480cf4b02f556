"""A call's gradient, for TensorFlow's tapes and for its graphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from opforge.bridges.tensorflow import private
from opforge.bridges.tensorflow.tensors import as_tensor
from opforge.core import handlers
from opforge.core.call import BoundCall
from opforge.core.tape import Tape
from opforge.plugins import is_standard


def record(
    call: BoundCall, tensors: Sequence[Any], outputs: Sequence[Any], needs: Sequence[bool]
) -> None:
    """Make the call known to the tapes and the accumulators that are active."""
    if not any(needs):
        return

    def backward(*gradients: Any) -> list[Any]:
        if not is_recorded:
            call.op.derivative.require_forward_mode(call.binding)
        # A second derivative needs outputs that the tapes know. Forward mode asks before they do,
        # and so has the call made again.
        known = outputs
        if not (is_recorded or call.has_effects):
            known = call.binding.outputs.unpack(handlers.repeat(call, tensors))
        return of_inputs(call, tensors, known, gradients, needs)

    is_recorded = False
    private.record_operation(call.op.name, outputs, tensors, backward)
    is_recorded = True


def of_inputs(
    call: BoundCall,
    tensors: Sequence[Any],
    outputs: Sequence[Any],
    gradients: Sequence[Any],
    needs: Sequence[bool],
) -> list[Any]:
    dense = [
        tf.zeros_like(y) if dy is None else tf.convert_to_tensor(dy)
        for y, dy in zip(outputs, gradients, strict=True)
    ]
    tape, varying = Tape(), call.binding.differentiable_outputs
    if _may_lose_terms(call, tensors):  # a Tracer refuses to go anywhere but to an op
        tensors = tape.watch(tensors, needs)
        outputs, dense = tape.watch(outputs, varying), tape.watch(dense, varying)
    with tape:
        found = call.op.derivative.vjp(call, tensors, outputs, dense, needs)
    return list(map(as_tensor, tape.primals(found)))


def _may_lose_terms(call: BoundCall, tensors: Sequence[Any]) -> bool:
    """NumPy can read an eager tensor, and a tape that follows the rule then sees a constant."""
    rule = call.op.gradient_rule
    is_users = rule is not None and not is_standard(rule.origin)
    return is_users and private.is_recording() and not all(map(tf.is_symbolic_tensor, tensors))
