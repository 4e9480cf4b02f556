"""Biases and batch normalisation."""

from typing import Any

import numpy as np

import opforge as of
from opforge_kernels.numpy.pointwise import BASELINE, Array, quiet
from opforge_kernels.numpy.widening import widen, widened
from opforge_ops.channels import (
    BiasAdd,
    BiasAddGrad,
    FusedBatchNorm,
    FusedBatchNormV3,
    channel_axis,
)


@BiasAdd.kernel(priority=BASELINE)
@widened
def bias_add(value: Array, bias: Array, *, data_format: str) -> Array:
    return value + _across(bias, value, data_format)


@BiasAddGrad.kernel(priority=BASELINE)
@widened
def bias_add_grad(out_backprop: Array, *, data_format: str) -> Array:
    return _channel_sums(out_backprop, data_format)


@FusedBatchNorm.kernel(priority=BASELINE)
@quiet
def fused_batch_norm(
    x: Array,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
    **_: Any,
) -> tuple[Array, ...]:
    y, given = widen(x), [widen(mean), widen(variance)]
    count = np.prod(np.delete(x.shape, channel_axis(data_format)))
    mean = _channel_sums(y, data_format) / count if is_training else given[0]
    y = y - _across(mean.astype(np.float32), x, data_format)
    variance = _channel_sums(np.square(y), data_format) / count if is_training else given[1]
    y *= _across((widen(scale) / np.sqrt(variance + epsilon)).astype(np.float32), x, data_format)
    y += _across(widen(offset), x, data_format)

    updated = [mean, variance * (count / max(count - 1, 1))] if is_training else given
    if is_training and (factor := exponential_avg_factor) != 1:
        updated = [
            (1 - factor) * old + factor * new for old, new in zip(given, updated, strict=True)
        ]
    moments = (moment.astype(scale.dtype) for moment in (*updated, mean, variance))
    return y.astype(x.dtype, copy=False), *moments


@FusedBatchNormV3.kernel(priority=BASELINE)
def fused_batch_norm_v3(*inputs: Array, U: of.DType, **attrs: Any) -> tuple[Array, ...]:
    return *fused_batch_norm(*inputs, **attrs), np.zeros((), U)


def _across(vector: Array, x: Array, data_format: str) -> Array:
    """A value for each channel, arranged to broadcast against `x`."""
    if channel_axis(data_format) == 1:
        return vector.reshape(vector.shape + (1,) * (x.ndim - 2))
    if x.ndim < 4 or x.size < 1 << 14:
        return vector
    # With a copy for each column, NumPy's inner loop covers a whole row, which is twice as fast.
    return vector[None].repeat(x.shape[-2], axis=0)


def _channel_sums(x: Array, data_format: str) -> Array:
    """NumPy adds along leading axes one by one, so float32 would lose digits on large batches."""
    axes = tuple(np.delete(range(x.ndim), channel_axis(data_format)))
    accumulator = {"f": np.float64, "c": np.complex128}.get(x.dtype.kind)
    sums: Array = x.sum(axis=axes, dtype=accumulator)
    return sums
