"""A constant scale for each channel goes into the weights of the convolution or matmul before."""

import io
from typing import Any

import numpy as np

import opforge as of
from opforge.optimiser import producer, readers, rewrite
from opforge_ops.library import ops
from opforge_ops.rewrites.operands import (
    LINEAR,
    SCALES,
    SHIFTS,
    Affine,
    affine,
    given_attrs,
    is_fusable,
)

_MAX_SHIFTS = 2
"""Between the weights and the scale may come a bias, and then the subtraction of a mean."""
_SMALL_BYTES = 1 << 12
"""Larger weights are left alone if several nodes share them, since each would need a copy."""


@rewrite(*SCALES, stage="batch_norm", needs=LINEAR)
def fold_scale(node: of.Node) -> Any:
    found = affine(node)
    return _folded(found) if found else None


@rewrite(ops.fused_batch_norm, ops.fused_batch_norm_v3, stage="batch_norm")
def fold_batch_norm(node: of.Node) -> Any:
    x, vectors = node.inputs[0], [value.constant for value in node.inputs[1:]]
    if node.attrs["is_training"] or node.attrs["data_format"] != "NHWC" or not is_fusable(x):
        return None
    if x.shape.rank != 4 or any(v is None or v.shape != (x.shape[-1],) for v in vectors):
        return None
    scale, offset, mean, variance = np.array(vectors)
    with np.errstate(all="ignore"):
        scale = scale / np.sqrt(variance + node.attrs["epsilon"])
        shift = offset - mean * scale
    return _folded(Affine(x, scale, shift)) if np.isfinite([scale, shift]).all() else None


def _folded(outer: Affine) -> Any:
    x, shifts = outer.x, []
    for _ in range(_MAX_SHIFTS):
        if (source := producer(x, *SHIFTS)) and (inner := affine(source)):
            x = inner.x
            shifts.append(inner.shift)
    node = producer(x, *LINEAR)
    if node is None or node.attrs.get("data_format") == "NCHW":
        return None
    try:
        with np.errstate(all="ignore", over="raise"):
            weights = _scaled_weights(node, outer.scale)
            shifts = [shift * outer.scale for shift in shifts]
            shifts += [] if outer.shift is None else [outer.shift]
            shift = np.sum(shifts, axis=0)
    except FloatingPointError:
        return None
    if weights is None:
        return None
    y = node.op(node.inputs[0], weights, **given_attrs(node))
    return ops.add_v2(y, shift) if shifts else y


def _scaled_weights(node: of.Node, scale: Any) -> Any:
    weights = node.inputs[1].constant
    if weights is None or (readers(node.inputs[1]) > 1 and weights.nbytes > _SMALL_BYTES):
        return None
    if node.op is ops.depthwise_conv2d_native:
        return _product(weights, scale.reshape(weights.shape[2:]))
    is_transposed = node.attrs.get("transpose_b") or node.attrs.get("adj_y")
    return _product(weights, scale[:, None] if is_transposed else scale)


def _product(weights: Any, scale: Any) -> Any:
    """Written straight into a `bytes`, whose memoryview a constant keeps without a copy."""
    stream = io.BytesIO(bytes(weights.nbytes))
    with stream.getbuffer() as memory:
        np.multiply(weights, scale, out=np.frombuffer(memory, weights.dtype).reshape(weights.shape))
    return np.frombuffer(memoryview(stream.getvalue()), weights.dtype).reshape(weights.shape)
