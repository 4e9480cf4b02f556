"""Activations that have no ONNX op of the same form, softmax, biases and normalisation."""

import math
from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops.activations import SELU_ALPHA, SELU_SCALE
from opforge_ops.library import ops
from opforge_ops.onnx.exporters.operands import (
    cast,
    choose,
    from_nchw,
    number,
    rank,
    to_nchw,
    transposed,
    widely,
)


@exporter(ops.relu)
def relu(onnx: Writer, x: of.Value) -> Any:
    if x.dtype.kind == "float":
        return onnx.Relu(x)
    return widely(onnx, x.dtype, onnx.Max, x, number(0, x.dtype))


@exporter(ops.relu6)
def relu6(onnx: Writer, x: of.Value) -> Any:
    return widely(onnx, x.dtype, onnx.Clip, x, number(0, x.dtype), number(6, x.dtype))


@exporter(ops.leaky_relu)
def leaky_relu(onnx: Writer, x: of.Value, *, alpha: float) -> Any:
    if x.dtype != "float64":
        return onnx.LeakyRelu(x, alpha=alpha)
    # The attribute would have only 32 bits.
    return onnx.Where(onnx.Greater(x, np.float64(0)), x, onnx.Mul(x, np.float64(alpha)))


@exporter(ops.threshold_relu)
def threshold_relu(onnx: Writer, x: of.Value, *, thresh: float) -> Any:
    if x.dtype.kind == "int":
        if thresh < x.dtype.limits.min:
            return x
        thresh = math.floor(thresh) if thresh < x.dtype.limits.max else x.dtype.limits.max
    return choose(onnx, x.dtype, onnx.Greater(x, number(thresh, x.dtype)), x, number(0, x.dtype))


@exporter(ops.selu)
def selu(onnx: Writer, x: of.Value) -> Any:
    if x.dtype != "float64":
        return onnx.Selu(x)
    # The attributes would have only 32 bits.
    scales = np.float64(SELU_SCALE * SELU_ALPHA), np.float64(SELU_SCALE)
    return onnx.Mul(onnx.Elu(x), onnx.Where(onnx.Less(x, np.float64(0)), *scales))


@exporter(ops.softsign)
def softsign(onnx: Writer, x: of.Value) -> Any:
    return onnx.Softsign(x)


@exporter(ops.softmax)
def softmax(onnx: Writer, x: of.Value) -> Any:
    return onnx.Softmax(x, axis=-1)


@exporter(ops.log_softmax)
def log_softmax(onnx: Writer, x: of.Value) -> Any:
    return onnx.LogSoftmax(x, axis=-1)


@exporter(ops.bias_add)
def bias_add(onnx: Writer, x: of.Value, bias: of.Value, *, data_format: str) -> Any:
    if data_format == "NHWC" or rank(x) == 2:
        return onnx.Add(x, bias)
    return onnx.Add(x, onnx.Unsqueeze(bias, range(1, rank(x) - 1)))


@exporter(ops.lrn)
def lrn(
    onnx: Writer, x: of.Value, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Any:
    size = 2 * depth_radius + 1
    y = onnx.LRN(to_nchw(onnx, x), size=size, bias=bias, alpha=alpha * size, beta=beta)
    return from_nchw(onnx, y)


@exporter(ops.fused_batch_norm)
@exporter(ops.fused_batch_norm_v3)
def batch_norm(
    onnx: Writer,
    x: of.Value,
    *vectors: of.Value,
    epsilon: float,
    data_format: str,
    is_training: bool,
    outputs: tuple[of.Value, ...],
) -> Any:
    """Only `y` is written. The other outputs serve training."""
    order = [0, data_format.index("C")]
    order += [axis for axis in range(len(data_format)) if axis not in order]
    wide = cast(onnx, transposed(onnx, x, order), x.dtype, "float32")
    scale, offset, mean, variance = (cast(onnx, v, v.dtype, "float32") for v in vectors)
    if is_training:
        axes = [0, *range(2, len(order))]
        centre = onnx.ReduceMean(wide, axes, keepdims=1)
        deviation = onnx.Sub(wide, centre)
        mean = onnx.Squeeze(centre, axes)
        variance = onnx.ReduceMean(onnx.Mul(deviation, deviation), axes, keepdims=0)
    y = onnx.BatchNormalization(wide, scale, offset, mean, variance, epsilon=epsilon)
    y = transposed(onnx, cast(onnx, y, "float32", x.dtype), np.argsort(order).tolist())
    return y, *[None] * (len(outputs) - 1)
