"""A call's gradient, for TensorFlow's tapes and for its graphs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from opforge.bridges.tensorflow import private
from opforge.bridges.tensorflow.tensors import as_tensor
from opforge.core import handlers
from opforge.core.call import BoundCall
from opforge.core.tape import Row, Tape
from opforge.core.unsaved import kept
from opforge.plugins import is_standard


def record(
    call: BoundCall, tensors: Sequence[Any], outputs: Sequence[Any], needs: Sequence[bool]
) -> None:
    """Make the call known to the tapes and the accumulators that are active."""
    if not private.is_recording():
        return
    needs = [need and private.is_watched(x) for x, need in zip(tensors, needs, strict=True)]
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
        found = _guarded(derivative.jvp, call, tensors, known, flowing, needs)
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
    if len(dense) > 1 and (call.op.derivative.is_in_ops or not call.op.derivative.origin):
        dense = list(map(_unless_zeros, dense))
    vjp = functools.partial(call.op.derivative.vjp, needs=needs)
    found = _guarded(vjp, call, *kept(call.binding, tensors, outputs), dense, needs)
    return list(map(as_tensor, found))


def _guarded(
    differentiate: Callable[..., Row],
    call: BoundCall,
    inputs: Row,
    outputs: Row,
    given: Row,
    needs: Row,
) -> Row:
    """NumPy can read an eager tensor, and a tape that follows a rule would then see a constant.

    So a user's rule gets Tracers, which refuse to go anywhere but to an op.
    """
    rule, tape = call.op.gradient_rule, Tape()
    is_users = rule is not None and not is_standard(rule.origin)
    if is_users and private.is_recording() and not any(map(tf.is_symbolic_tensor, given)):
        inputs, outputs = (
            tape.watch(inputs, needs),
            tape.watch(outputs, call.binding.differentiable_outputs),
        )
        given = tape.watch(given, [x is not None for x in given])
    with tape:
        return tape.primals(differentiate(call, inputs, outputs, given))


def _unless_zeros(derivative: Any) -> Any:
    """TensorFlow makes zeros where there is no derivative, and zero times infinity is NaN."""
    if derivative is None or private.is_watched(derivative):
        return derivative
    source = derivative
    if tf.is_symbolic_tensor(derivative) and derivative.op.type in ("ZerosLike", "Fill"):
        source = 0 if derivative.op.type == "ZerosLike" else derivative.op.inputs[1]
    value = tf.get_static_value(source)
    return derivative if value is None or np.any(value) else None
