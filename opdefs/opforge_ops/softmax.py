"""Turning scores into probabilities, along the last axis."""

from typing import Any

import opforge as of
from opforge_ops.library import FLOATS, declare, ops

Softmax = (
    declare("Softmax")
    .attr(f"T: {{{FLOATS}}}")
    .input("logits: T[..., classes]")
    .output("softmax: T[..., classes]")
    .batched()
    .saves("softmax")
    .doc("""`exp(logits) / sum(exp(logits))` along the last axis, without overflow.

    >>> of.ops.softmax([1000.0, 1000.0])
    Tensor([0.5, 0.5], dtype=float32)
    """)
)


@Softmax.gradient
def _softmax_gradient(ctx: of.GradientContext, dy: Any) -> Any:
    (y,) = ctx.outputs
    return ops.mul(y, ops.sub(dy, ops.sum(ops.mul(dy, y), -1, keep_dims=True)))


LogSoftmax = (
    declare("LogSoftmax")
    .attr(f"T: {{{FLOATS}}}")
    .input("logits: T[..., classes]")
    .output("logsoftmax: T[..., classes]")
    .batched()
    .saves("logsoftmax")
    .doc("""The logarithm of Softmax, which stays accurate where a probability would round to 0.

    >>> of.ops.log_softmax([0.0, -1000.0]).data.tolist()
    [0.0, -1000.0]
    """)
)


@LogSoftmax.gradient
def _log_softmax_gradient(ctx: of.GradientContext, dy: Any) -> Any:
    (y,) = ctx.outputs
    return ops.sub(dy, ops.mul(ops.exp(y), ops.sum(dy, -1, keep_dims=True)))
