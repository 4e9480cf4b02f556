"""Kernels for comparisons, boolean logic and selection."""

from typing import Any

import numpy as np

from opforge_kernels.numpy import strings
from opforge_kernels.numpy.pointwise import BASELINE, Array, binary, quiet, unary
from opforge_ops import logic

logic.Less.kernel(binary(np.less), priority=BASELINE)
logic.LessEqual.kernel(binary(np.less_equal), priority=BASELINE)
logic.Greater.kernel(binary(np.greater), priority=BASELINE)
logic.GreaterEqual.kernel(binary(np.greater_equal), priority=BASELINE)
logic.LogicalAnd.kernel(binary(np.logical_and), priority=BASELINE)
logic.LogicalOr.kernel(binary(np.logical_or), priority=BASELINE)
logic.LogicalNot.kernel(unary(np.logical_not), priority=BASELINE)
logic.IsFinite.kernel(unary(np.isfinite), priority=BASELINE)
logic.IsNan.kernel(unary(np.isnan), priority=BASELINE)
logic.IsInf.kernel(unary(np.isinf), priority=BASELINE)


@logic.CheckNumerics.kernel(priority=BASELINE)
@quiet
def check_numerics(x: Array, *, message: str) -> Array:
    if np.isfinite(x).all():
        return x
    found = [name for name, test in (("NaN", np.isnan), ("infinity", np.isinf)) if test(x).any()]
    raise ValueError(f"{message}: the tensor holds {' and '.join(found)}")


@logic.Equal.kernel(priority=BASELINE)
@quiet
def equal(x: Array, y: Array, *, incompatible_shape_error: bool) -> Any:
    if not incompatible_shape_error and not _broadcast_together(x, y):
        return np.False_
    return strings.encoded(x) == strings.encoded(y) if x.dtype == object else x == y


@logic.NotEqual.kernel(priority=BASELINE)
def not_equal(x: Array, y: Array, *, incompatible_shape_error: bool) -> Any:
    return ~equal(x, y, incompatible_shape_error=incompatible_shape_error)


def _broadcast_together(x: Array, y: Array) -> bool:
    pairs = zip(reversed(x.shape), reversed(y.shape), strict=False)
    return all(a == b or 1 in (a, b) for a, b in pairs)


@logic.Select.kernel(priority=BASELINE)
def select(condition: Array, t: Array, e: Array) -> Array:
    trailing_axes = tuple(range(condition.ndim, t.ndim))
    return np.where(np.expand_dims(condition, trailing_axes), t, e)


@logic.SelectV2.kernel(priority=BASELINE)
def select_v2(condition: Array, t: Array, e: Array) -> Array:
    return np.where(condition, t, e)


@logic.Where.kernel(priority=BASELINE)
def where(input: Array) -> Array:
    return np.argwhere(input).astype(np.int64, copy=False)
