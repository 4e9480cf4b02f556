"""Floats of 16 bits are worked on in 32, and rounded only where a reader needs 16.

The first sweep puts each node between Casts and a Narrow. The second, last node first, drops a
Narrow whose only reader casts it back. So a value is rounded for all of its readers or for none,
and `sqrt(x - 1)` cannot see a smaller `x` than `x >= 1` does.
"""

import functools
from typing import Any

import numpy as np

import opforge as of
from opforge.optimiser import producer, rewrite
from opforge_ops import fused
from opforge_ops.library import ops
from opforge_ops.rewrites.operands import LINEAR, SCALES, SHIFTS, call_on

_rewrite = functools.partial(rewrite, stage="half_floats")

_ROUNDING = (
    *(*LINEAR, *SHIFTS, *SCALES, ops.add_n, ops.pow, ops.squared_difference, ops.einsum),
    *(ops.square, ops.sqrt, ops.rsqrt, ops.reciprocal, ops.exp, ops.log, ops.sin, ops.cos),
    *(ops.tanh, ops.erf, ops.sigmoid, ops.softplus, ops.elu, ops.leaky_relu),
    *(ops.mean, ops.sum, ops.softmax, ops.log_softmax, ops.avg_pool, ops.fused_batch_norm_v3),
)
_EXACT = (
    *(ops.neg, ops.abs, ops.relu, ops.relu6, ops.maximum, ops.minimum, ops.select_v2),
    *(ops.max, ops.min, ops.max_pool, ops.shape, ops.ensure_shape),
    *(ops.reshape, ops.expand_dims, ops.squeeze, ops.transpose, ops.pad, ops.pad_v2),
    *(ops.slice, ops.strided_slice, ops.split, ops.split_v, ops.concat_v2),
    *(ops.pack, ops.unpack, ops.tile, ops.broadcast_to, ops.reverse_v2, ops.roll, ops.gather_v2),
)


def _is_half(value: of.Value) -> bool:
    return value.dtype.name in ("float16", "bfloat16")


@_rewrite(*_ROUNDING)
def widen(node: of.Node) -> Any:
    if not any(map(_is_half, node.inputs)):
        return None
    wide = call_on(node, [ops.cast(x, "float32") if _is_half(x) else x for x in node.inputs])
    pairs = zip(wide, node.outputs, strict=True)
    return [fused.Narrow(new, T=old.dtype) if _is_half(old) else new for new, old in pairs]


@_rewrite(*_EXACT)
def stay_wide(node: of.Node) -> Any:
    """These gain nothing from 32 bits, unless their inputs have them already."""
    computed = [x for x in node.inputs if _is_half(x) and x.constant is None]
    are_wide = computed and all(producer(x, fused.Narrow, shared=True) for x in computed)
    return widen(node) if are_wide else None


@_rewrite(ops.cast, needs=[fused.Narrow])
def cast_back(node: of.Node) -> Any:
    (x,), (y,) = node.inputs, node.outputs
    if not _is_half(x) or y.dtype != "float32":
        return None
    if x.constant is not None:
        return x.constant.astype(np.float32)
    narrowing = producer(x, fused.Narrow)
    return narrowing and narrowing.inputs[0]


@_rewrite(fused.Narrow, needs=[fused.Narrow])
def stay_narrow(node: of.Node) -> Any:
    """A rounded maximum must be that of rounded values, or `max(y) - y` could be negative.

    So this undoes `stay_wide`, and the inputs then have a reader that needs 16 bits.
    """
    (wide,) = node.inputs
    exact = producer(wide, *_EXACT, shared=True)
    if exact is None:
        return None
    inputs = [x.node.inputs[0] if x.dtype is wide.dtype else x for x in exact.inputs]
    return call_on(exact, inputs)[wide.index]
