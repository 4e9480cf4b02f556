"""Kernels for comparisons, boolean logic and selection."""

from opforge_kernels.array_api.base import ARRAY_API, PLAIN, Array, Namespace, binary, either, unary
from opforge_kernels.array_api.sizes import leading, matched
from opforge_ops import logic

logic.Less.kernel(binary("less"), **ARRAY_API)
logic.LessEqual.kernel(binary("less_equal"), **ARRAY_API)
logic.Greater.kernel(binary("greater"), **ARRAY_API)
logic.GreaterEqual.kernel(binary("greater_equal"), **ARRAY_API)
logic.Equal.kernel(binary("equal"), **ARRAY_API, T=PLAIN, incompatible_shape_error=True)
logic.NotEqual.kernel(binary("not_equal"), **ARRAY_API, T=PLAIN, incompatible_shape_error=True)
logic.LogicalAnd.kernel(binary("logical_and"), **ARRAY_API)
logic.LogicalOr.kernel(binary("logical_or"), **ARRAY_API)
logic.LogicalNot.kernel(unary("logical_not"), **ARRAY_API)
logic.IsFinite.kernel(unary("isfinite"), **ARRAY_API)
logic.IsNan.kernel(unary("isnan"), **ARRAY_API)
logic.IsInf.kernel(unary("isinf"), **ARRAY_API)


@logic.Select.kernel(**ARRAY_API, T=PLAIN)
def select(condition: Array, t: Array, e: Array, *, xp: Namespace) -> Array:
    t, e = matched(xp, t, e, leading(t.ndim))
    condition, t = matched(xp, condition, t, leading(condition.ndim))
    trailing = (1,) * (t.ndim - condition.ndim)
    return either(xp, xp.reshape(condition, (*condition.shape, *trailing)), t, e)


@logic.SelectV2.kernel(**ARRAY_API, T=PLAIN)
def select_v2(condition: Array, t: Array, e: Array, *, xp: Namespace) -> Array:
    return either(xp, condition, t, e)
