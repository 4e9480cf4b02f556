"""A call's gradient, for TensorFlow's tapes and for its graphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from opforge.bridges.tensorflow import private
from opforge.bridges.tensorflow.tensors import as_tensor
from opforge.core import handlers
from opforge.core.call import BoundCall
from opforge.core.tape import Tape
from opforge.core.unsaved import kept
from opforge.plugins import is_standard


def record(
    call: BoundCall, tensors: Sequence[Any], outputs: Sequence[Any], needs: Sequence[bool]
) -> None:
    """Make the call known to the tapes and the accumulators that are active."""
    if not any(needs):
        return

    binding, derivative = call.binding, call.op.derivative
    saved = kept(binding, tensors, outputs)

    def backward(*gradients: Any) -> list[Any]:
        return of_inputs(call, *saved, gradients, needs)

    def forward(*tangents: Any) -> list[Any]:
        flowing = [
            _unless_zeros(x) if need else None for x, need in zip(tangents, needs, strict=True)
        ]
        if all(tangent is None for tangent in flowing):
            return list(map(tf.zeros_like, outputs))
        # A second derivative needs outputs that the tapes know. Forward mode asks before they do,
        # and so has the call made again.
        known = (
            outputs if call.has_effects else binding.outputs.unpack(handlers.repeat(call, tensors))
        )
        found = derivative.jvp(call, tensors, known, flowing)
        return list(map(as_tensor, handlers.filled(found, outputs)))

    private.record_operation(call.op.name, outputs, tensors, backward, forward)


def of_inputs(
    call: BoundCall,
    tensors: Sequence[Any],
    outputs: Sequence[Any],
    gradients: Sequence[Any],
    needs: Sequence[bool],
) -> list[Any]:
    dense = [None if dy is None else tf.convert_to_tensor(dy) for dy in gradients]
    if len(dense) > 1 and not call.op.derivative.origin:
        dense = list(map(_unless_zeros, dense))
    tensors, outputs = kept(call.binding, tensors, outputs)
    tape, varying = Tape(), call.binding.differentiable_outputs
    if _may_lose_terms(call, gradients):  # a Tracer refuses to go anywhere but to an op
        tensors, outputs = tape.watch(tensors, needs), tape.watch(outputs, varying)
        dense = tape.watch(
            dense, [v and dy is not None for v, dy in zip(varying, dense, strict=True)]
        )
    with tape:
        found = call.op.derivative.vjp(call, tensors, outputs, dense, needs)
    return list(map(as_tensor, tape.primals(found)))


def _unless_zeros(derivative: Any) -> Any:
    """TensorFlow makes zeros where there is no derivative, and zero times infinity is NaN."""
    if derivative is None or private.is_watched(derivative):
        return derivative
    source = derivative
    if tf.is_symbolic_tensor(derivative) and derivative.op.type in ("ZerosLike", "Fill"):
        source = 0 if derivative.op.type == "ZerosLike" else derivative.op.inputs[1]
    value = tf.get_static_value(source)
    return derivative if value is None or np.any(value) else None


def _may_lose_terms(call: BoundCall, seeds: Sequence[Any]) -> bool:
    """NumPy can read an eager tensor, and a tape that follows the rule then sees a constant."""
    rule = call.op.gradient_rule
    is_users = rule is not None and not is_standard(rule.origin)
    return is_users and private.is_recording() and not any(map(tf.is_symbolic_tensor, seeds))
