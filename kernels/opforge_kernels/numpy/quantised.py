"""Arithmetic on 8-bit integers."""

from typing import Any

import numpy as np

from opforge_kernels.numpy import fused, linalg
from opforge_kernels.numpy.pointwise import BASELINE, Array, quiet
from opforge_ops.quantised import DynamicQuantizeLinear, MatMulInteger, QuantisedMatMul

_EXACT_TERMS = 2**24 // 255**2
"""A float32 holds every whole number that a sum of so many products can reach on its way."""


@DynamicQuantizeLinear.kernel(priority=BASELINE)
@quiet
def dynamic_quantize_linear(x: Array) -> Any:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.float32(1) if low == high else (high - low) / 255
    zero_point = _saturated(np.rint(-low / scale))
    return _saturated(np.rint(x / scale) + zero_point), scale, zero_point


def _saturated(x: Any) -> Any:
    return np.fmin(np.fmax(x, 0), 255).astype(np.uint8)  # NaN becomes 0


@MatMulInteger.kernel(priority=BASELINE)
def mat_mul_integer(a: Array, b: Array, a_zero_point: Any, b_zero_point: Any) -> Any:
    """BLAS has no integers, so it multiplies floats, in pieces that are too short to round."""

    def piece(start: int) -> Any:
        terms = slice(start, start + _EXACT_TERMS)
        x, y = _centred(a[..., terms], a_zero_point), _centred(b[..., terms, :], b_zero_point)
        return linalg.batch_mat_mul(x, y, adj_x=False, adj_y=False).astype(np.int32)

    product = piece(0)
    for start in range(_EXACT_TERMS, a.shape[-1], _EXACT_TERMS):
        product += piece(start)
    return product


def _centred(x: Array, zero_point: Array | None) -> Any:
    return np.subtract(x, 0 if zero_point is None else zero_point, dtype=np.float32)


@QuantisedMatMul.kernel(priority=BASELINE)
@quiet
def mat_mul(
    x: Array, addends: list[Array], *, weights: Array, scales: Array, bias: Array, activation: str
) -> Any:
    integers, scale, zero_point = dynamic_quantize_linear(x)
    y = mat_mul_integer(integers, weights, zero_point, None).astype(np.float32)
    y *= scale * scales
    return fused.finish(y, bias, addends, activation)
