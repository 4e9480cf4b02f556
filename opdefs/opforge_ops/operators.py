"""The ops behind Python's arithmetic, comparison and logical operators."""

from typing import Any

import numpy as np

import opforge as of
from opforge_ops import arithmetic, control, core, elementwise, logic
from opforge_ops.complex_numbers import is_complex, magnitude
from opforge_ops.library import ops


def _true_divide(x: Any, y: Any) -> Any:
    for operand in (x, y):
        if hasattr(operand, "dtype") and of.dtype_of(operand).kind == "int":
            raise of.ValidationError(
                f"/ does not divide {of.dtype_of(operand)} values. Use // to round down, "
                "or convert them first with of.ops.cast(x, 'float32')"
            )
    return arithmetic.RealDiv(x, y)


def _absolute(x: Any) -> Any:
    return magnitude(x) if is_complex(x) else elementwise.Abs(x)


def _matmul(x: Any, y: Any) -> Any:
    return ops.batch_mat_mul_v2(x, y)


def _shaped_like(value: Any, like: Any) -> Any:
    """`value`, once it is seen to have the shape of `like`. AddN does not broadcast."""
    return arithmetic.AddN([value, ops.zeros_like(like)])


def _blank(like: Any, change: int) -> Any:
    """Like `like`, but with a further last axis of size 0, or for a `change` of -1 without it."""
    shape, dtype = of.shape_of(like), of.dtype_of(like)
    shape = shape + of.Shape([0]) if change > 0 else shape[:-1]
    zero = of.Tensor.zeros((), dtype).data
    if shape.is_known:
        return ops.broadcast_to(zero, np.array(shape.dims, np.int64))
    sizes = ops.shape(like, out_type="int64")
    sizes = ops.concat_v2([sizes, [0]], 0) if change > 0 else sizes[:-1]
    return ops.ensure_shape(ops.broadcast_to(zero, sizes), shape)


def _array_api() -> Any:
    from opforge_ops.array_api import NAMESPACE  # only a program with such a kernel pays for it

    return NAMESPACE


of.register_operator("array_api", _array_api)
of.register_operator("blank", _blank)
of.register_operator("shaped_like", _shaped_like)
of.register_operator("identity", core.Identity)
of.register_operator("scalar", lambda x: ops.ensure_shape(x, []))
of.register_operator("call", control.call)
of.register_operator("cond", control.branch)
of.register_operator("while", control.loop)
of.register_operator("add", arithmetic.AddV2)
of.register_operator("sub", arithmetic.Sub)
of.register_operator("mul", arithmetic.Mul)
of.register_operator("truediv", _true_divide)
of.register_operator("floordiv", arithmetic.FloorDiv)
of.register_operator("mod", arithmetic.FloorMod)
of.register_operator("pow", arithmetic.Pow)
of.register_operator("matmul", _matmul)
of.register_operator("neg", elementwise.Neg)
of.register_operator("abs", _absolute)
of.register_operator("lt", logic.Less)
of.register_operator("le", logic.LessEqual)
of.register_operator("gt", logic.Greater)
of.register_operator("ge", logic.GreaterEqual)
of.register_operator("eq", logic.Equal)
of.register_operator("ne", logic.NotEqual)
of.register_operator("and", logic.LogicalAnd)
of.register_operator("or", logic.LogicalOr)
of.register_operator("invert", logic.LogicalNot)
