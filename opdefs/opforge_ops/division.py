"""Division that rounds towards zero as C's does, its remainder, and division that allows a zero."""

from typing import Any

import opforge as of
from opforge_ops.arithmetic import quotient_gradient
from opforge_ops.library import COMPLEX, FLOATS, NUMBERS, REALS, declare, ops
from opforge_ops.pointwise import binary


def _with_divisors(op: of.Op) -> of.Op:
    return op.sample([[7], [-7]], [2, -3]).sample([8, 4], 3).sample([], 0)


Div = (
    _with_divisors(binary(declare("Div"), NUMBERS))
    .saves("x", "y")
    .doc("""Computes `x / y`. Integers round towards zero, and dividing them by zero is an error.

    >>> of.ops.div([7, -7], 2)
    Tensor([ 3, -3], dtype=int32)
    """)
)


@Div.gradient
def _(ctx: of.GradientContext, dz: Any) -> Any:
    return quotient_gradient(ops.real_div, ctx, dz)


DivNoNan = (
    binary(declare("DivNoNan"), f"{FLOATS}, {COMPLEX}")
    .saves("x", "y")
    .linear("x")
    .doc("""Computes `x / y`, or 0 where `y` is 0. Both gradients are 0 there too.

    >>> of.ops.div_no_nan([1.0, 1.0], [4.0, 0.0])
    Tensor([0.25, 0.  ], dtype=float32)
    """)
)


@DivNoNan.gradient
def _(ctx: of.GradientContext, dz: Any) -> Any:
    return quotient_gradient(DivNoNan, ctx, dz)


TruncateDiv = (
    _with_divisors(binary(declare("TruncateDiv"), REALS))
    .not_differentiable()
    .saves()
    .doc("""Computes `x / y`, rounded towards zero. Dividing an integer by zero is an error.

    >>> of.ops.truncate_div([7.0, -7.0], 2.0)
    Tensor([ 3., -3.], dtype=float32)
    """)
)


def _remainder(op: of.Op) -> of.Op:
    return _with_divisors(binary(op, f"{FLOATS}, int32, int64")).saves("x", "y")


TruncateMod = _remainder(declare("TruncateMod")).doc(
    """The remainder of `x / y`, with the sign of `x`. An integer `y` must not be zero.

    >>> of.ops.truncate_mod([7, -7], 3)
    Tensor([ 1, -1], dtype=int32)
    """
)

Mod = _remainder(declare("Mod")).doc("""The same as TruncateMod. Python's `%` is FloorMod.

    >>> of.ops.mod([7, -7], 3)
    Tensor([ 1, -1], dtype=int32)
    """)


@TruncateMod.gradient
@Mod.gradient
def _(ctx: of.GradientContext, dz: Any) -> Any:
    return dz, ops.neg(ops.mul(dz, TruncateDiv(*ctx.inputs))) if ctx.needs_gradient[1] else None
