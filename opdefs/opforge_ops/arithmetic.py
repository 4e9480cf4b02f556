"""Arithmetic on two or more tensors, element by element. Integers wrap around on overflow."""

import functools
from typing import Any

import opforge as of
from opforge_ops.complex_numbers import conj, is_complex
from opforge_ops.library import COMPLEX, FLOATS, NUMBERS, REALS, SIGNED, declare, ops
from opforge_ops.pointwise import binary

Add = (
    binary(declare("Add"), f"{FLOATS}, {SIGNED}, uint8, {COMPLEX}, string")
    .saves()
    .doc("""Computes `x + y`, which joins strings. For numbers, AddV2 takes more types.

    >>> of.ops.add(["op", "re"], "forge").data.tolist()
    ['opforge', 'reforge']
    """)
)

AddV2 = (
    binary(declare("AddV2"), NUMBERS)
    .commutative()
    .aggregate()
    .saves()
    .doc("""Computes `x + y`.

    >>> of.ops.add_v2([1, 2], 10)
    Tensor([11, 12], dtype=int32)
    """)
)


@Add.gradient
@AddV2.gradient
def _(ctx: of.GradientContext, dz: Any) -> Any:
    return dz, dz


def _common_shape(inputs: list[of.Shape]) -> of.Shape:
    return functools.reduce(of.Shape.merge, inputs)


AddN = (
    declare("AddN")
    .attr("N: int >= 1")
    .attr(f"T: {{{NUMBERS}}}")
    .input("inputs: N * T")
    .output("sum: T")
    .commutative()
    .aggregate()
    .shape_fn(_common_shape)
    .saves()
    .linear("inputs")
    .sample([[[1, 2], [3, 4]], [[5, 6], [7, 8]], [[9, 1], [2, 3]]])
    .sample([4])
    .sample([[], []])
    .doc("""Adds tensors of one shape. They do not broadcast.

    >>> of.ops.add_n([[1, 2], [10, 20], [100, 200]])
    Tensor([111, 222], dtype=int32)
    """)
)


@AddN.gradient
def _(ctx: of.GradientContext, dsum: Any) -> Any:
    return [dsum] * ctx.attrs["N"]


Sub = (
    binary(declare("Sub"), NUMBERS)
    .saves()
    .doc("""Computes `x - y`.

    >>> of.ops.sub([5, 2], 3)
    Tensor([ 2, -1], dtype=int32)
    """)
)


@Sub.gradient
def _(ctx: of.GradientContext, dz: Any) -> Any:
    return dz, ops.neg(dz) if ctx.needs_gradient[1] else None


Mul = (
    binary(declare("Mul"), NUMBERS)
    .commutative()
    .saves("x", "y")
    .linear("x", "y")
    .doc("""Computes `x * y`.

    >>> of.ops.mul([[1], [2]], [3, 4])
    Tensor([[3, 4],
            [6, 8]], dtype=int32)
    """)
)


@Mul.gradient
def _(ctx: of.GradientContext, dz: Any) -> Any:
    (x, y), (needs_x, needs_y) = ctx.inputs, ctx.needs_gradient
    return ops.mul(dz, conj(y)) if needs_x else None, ops.mul(dz, conj(x)) if needs_y else None


RealDiv = (
    binary(declare("RealDiv"), NUMBERS)
    .saves("x", "y")
    .linear("x")
    .doc("""Computes `x / y`. As in TensorFlow, integers have no kernel: cast them, or use FloorDiv.

    >>> of.ops.real_div([1.0, -1.0], [4.0, 0.0])
    Tensor([0.25, -inf], dtype=float32)
    """)
)


@RealDiv.gradient
def _(ctx: of.GradientContext, dz: Any) -> Any:
    return quotient_gradient(RealDiv, ctx, dz)


def quotient_gradient(divide: of.Op, ctx: of.GradientContext, dz: Any) -> Any:
    x, y = ctx.inputs  # and not the quotient, which callers may then change in place
    dx = divide(dz, conj(y))
    return dx, ops.neg(ops.mul(dx, conj(divide(x, y)))) if ctx.needs_gradient[1] else None


FloorDiv = (
    binary(declare("FloorDiv"), REALS)
    .not_differentiable()
    .saves()
    .sample([[7], [-7]], [2, -3])
    .sample([9, 4], 3)
    .sample([], 0)
    .doc("""Computes `floor(x / y)`. Dividing an integer by zero is an error.

    >>> of.ops.floor_div([7, -7], 2)
    Tensor([ 3, -4], dtype=int32)
    """)
)

FloorMod = (
    binary(declare("FloorMod"), REALS)
    .saves("x", "y")
    .sample([[7], [-7]], [2, -3])
    .sample([8, 4], 3)
    .sample([], 0)
    .doc("""The remainder of `x / y`, with the sign of `y`. An integer `y` must not be zero.

    >>> of.ops.floor_mod([7, -7], 3)
    Tensor([1, 2], dtype=int32)
    """)
)


@FloorMod.gradient
def _(ctx: of.GradientContext, dz: Any) -> Any:
    x, y = ctx.inputs
    return dz, ops.neg(ops.mul(dz, ops.floor_div(x, y))) if ctx.needs_gradient[1] else None


Pow = (
    binary(declare("Pow"), f"{FLOATS}, {SIGNED}, {COMPLEX}")
    .saves("x", "y")
    .sample([[2], [3]], [1, 2, 3])
    .sample([0.5, 1.5], -1.5)
    .sample([], 2)
    .doc("""Computes `x ** y`. An integer to a negative power is an error.

    >>> of.ops.pow([2.0, 9.0], [3.0, 0.5])
    Tensor([8., 3.], dtype=float32)
    """)
)


@Pow.gradient
def _(ctx: of.GradientContext, dz: Any) -> Any:
    (x, y), (needs_x, needs_y) = ctx.inputs, ctx.needs_gradient
    dx = dy = None
    if needs_x:
        dx = ops.mul(ops.mul(dz, conj(y)), conj(ops.pow(x, ops.sub(y, 1))))
    if needs_y:  # zero where x has no logarithm
        has_log = ops.not_equal(x, 0) if is_complex(x) else ops.greater(x, 0)
        log = ops.log(ops.select_v2(has_log, x, 1))
        dy = ops.mul(ops.mul(dz, conj(ops.pow(x, y))), conj(log))
    return dx, dy


Maximum = (
    binary(declare("Maximum"), REALS)
    .saves("x", "y")
    .doc("""The larger of `x` and `y`, or NaN if either is. At a tie, `x` gets the gradient.

    >>> of.ops.maximum([1.0, 5.0, np.nan], 2.0)
    Tensor([ 2.,  5., nan], dtype=float32)
    """)
)

Minimum = (
    binary(declare("Minimum"), REALS)
    .saves("x", "y")
    .doc("""The smaller of `x` and `y`, or NaN if either is. At a tie, `x` gets the gradient.

    >>> of.ops.minimum([1, 5], 2)
    Tensor([1, 2], dtype=int32)
    """)
)


@Maximum.gradient
def _(ctx: of.GradientContext, dz: Any) -> Any:
    return _to_chosen(ctx, dz, x_is_chosen=ops.greater_equal(*ctx.inputs))


@Minimum.gradient
def _(ctx: of.GradientContext, dz: Any) -> Any:
    return _to_chosen(ctx, dz, x_is_chosen=ops.less_equal(*ctx.inputs))


def _to_chosen(ctx: of.GradientContext, dz: Any, x_is_chosen: Any) -> Any:
    needs_x, needs_y = ctx.needs_gradient
    return (
        ops.select_v2(x_is_chosen, dz, 0) if needs_x else None,
        ops.select_v2(x_is_chosen, 0, dz) if needs_y else None,
    )


SquaredDifference = (
    binary(declare("SquaredDifference"), f"{FLOATS}, int32, int64, {COMPLEX}")
    .commutative()
    .saves("x", "y")
    .doc("""Computes `abs(x - y) ** 2`.

    >>> of.ops.squared_difference([1, 5], 2)
    Tensor([1, 9], dtype=int32)
    """)
)


@SquaredDifference.gradient
def _(ctx: of.GradientContext, dz: Any) -> Any:
    # The result is real even in a complex dtype, so only the real part of `dz` counts.
    twice = ops.add_v2(dz, conj(dz)) if is_complex(dz) else ops.mul(dz, 2)
    dx = ops.mul(twice, ops.sub(*ctx.inputs))
    return dx, ops.neg(dx) if ctx.needs_gradient[1] else None
