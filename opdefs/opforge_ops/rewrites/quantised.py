"""Quantised weights become floats once, or join a product that quantises its own input."""

from typing import Any

import numpy as np

import opforge as of
from opforge.optimiser import producer, readers, rewrite
from opforge_ops.library import ops
from opforge_ops.quantised import QuantisedMatMul
from opforge_ops.rewrites.forms import either, find, form
from opforge_ops.rewrites.operands import no_shift

_WIDENED = form(ops.cast, "integers")
_DEQUANTISED = form(ops.mul, either(form(ops.sub, _WIDENED, "zero_point"), _WIDENED), "scale")


@rewrite(ops.mul, stage="constants", needs=[ops.cast])
def dequantise_weights(node: of.Node) -> Any:
    """They are four times the size of their integers, which is too much for plain folding."""
    match = find(node, _DEQUANTISED) if node.outputs[0].dtype == "float32" else None
    if match is None or any(value.constant is None for value in match.named.values()):
        return None
    integers, arrays = match.named["integers"], {k: v.constant for k, v in match.named.items()}
    is_weight = integers.dtype in ("int8", "uint8") and integers.shape == node.outputs[0].shape
    if not is_weight or readers(integers) > 1:
        return None
    with np.errstate(all="ignore"):
        return (np.float32(arrays["integers"]) - arrays.get("zero_point", 0)) * arrays["scale"]


@rewrite(ops.mul, stage="linear", needs=[ops.onnx.mat_mul_integer])
def fuse_quantised_mat_mul(node: of.Node) -> Any:
    for sums, factor in node.inputs, node.inputs[::-1]:
        cast = producer(sums, ops.cast)
        product = cast and producer(cast.inputs[0], ops.onnx.mat_mul_integer)
        if cast and product and sums.dtype == "float32" and not cast.attrs["Truncate"]:
            return _fused(product, factor)
    return None


def _fused(product: of.Node, factor: of.Value) -> Any:
    integers, b, *zero_points = product.inputs
    source = producer(integers, ops.onnx.dynamic_quantize_linear, shared=True)
    if source is None or not zero_points or zero_points[0] is not source.outputs[2]:
        return None
    weights = _centred(b, *zero_points[1:])
    scales = _other_factor(factor, source.outputs[1])
    if weights is None or scales is None or scales.shape not in ((), (1,), weights.shape[1:]):
        return None
    columns = weights.shape[1]
    attrs = {"scales": np.broadcast_to(scales, columns), "bias": no_shift(columns, np.float32)}
    return QuantisedMatMul(source.inputs[0], [], weights=weights, **attrs)


def _centred(b: of.Value, zero_point: of.Value | None = None) -> Any:
    """A constant matrix less its constant zero point, or None."""
    zero = 0 if zero_point is None else zero_point.constant
    if b.constant is None or zero is None or b.constant.ndim != 2:
        return None
    return np.subtract(b.constant, zero, dtype=np.int16) if np.any(zero) else b.constant


def _other_factor(factor: of.Value, scale: of.Value) -> Any:
    """The constant by which `scale` was multiplied to give `factor`, or None."""
    node = producer(factor, ops.mul, shared=True)
    for first, second in (node.inputs, node.inputs[::-1]) if node else ():
        if first is scale:
            return second.constant
    return None
