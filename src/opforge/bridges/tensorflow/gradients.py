"""A call's gradient, for TensorFlow's tapes and for its graphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from opforge.bridges import derivatives
from opforge.bridges.bound import BoundCall
from opforge.bridges.tensorflow import private
from opforge.bridges.tensorflow.tensors import as_tensor
from opforge.core.registry import is_standard


def record(
    call: BoundCall, tensors: Sequence[Any], outputs: Sequence[Any], needs: Sequence[bool]
) -> None:
    """Make the call known to the tapes and the accumulators that are active."""
    if not any(needs):
        return

    def backward(*gradients: Any) -> list[Any]:
        if not is_recorded:
            derivatives.require_forward_mode(call)
        # A second derivative needs outputs that the tapes know. Forward mode asks before they do,
        # and so has the call made again.
        known = outputs if is_recorded or call.has_effects else call.repeat(tensors)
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
    if _may_lose_terms(call, tensors):
        found = derivatives.guarded_gradients(call, tensors, outputs, dense, needs)
    else:
        found = call.gradients(tensors, outputs, dense, needs)
    return list(map(as_tensor, found))


def _may_lose_terms(call: BoundCall, tensors: Sequence[Any]) -> bool:
    """NumPy can read an eager tensor, and a tape that follows the rule then sees a constant."""
    return bool(
        private.is_recording()
        and call.op.gradient_rule
        and not is_standard(call.op)
        and not all(map(tf.is_symbolic_tensor, tensors))
    )
