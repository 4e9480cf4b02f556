"""Comparisons, boolean logic, and choosing elements by a condition."""

from typing import Any

import opforge as of
from opforge_ops.library import FLOATS, NUMBERS, REALS, declare, ops
from opforge_ops.pointwise import binary, unary


def _equality_shape(x: of.Shape, y: of.Shape, *, incompatible_shape_error: bool) -> of.Shape:
    if incompatible_shape_error:
        return x.broadcast(y)
    try:
        shape = x.broadcast(y)
    except of.ValidationError:
        return of.Shape([])
    if shape.rank is None:
        return shape
    # Sizes that are not known yet may still clash, and then the result is a scalar.
    pairs = zip(x[::-1], y[::-1], strict=False)
    return of.Shape(None) if any(None in pair and 1 not in pair for pair in pairs) else shape


def _equality(op: of.Op) -> of.Op:
    return (
        op.attr("T: type")
        .attr("incompatible_shape_error: bool = true")
        .input("x: T")
        .input("y: T")
        .output("z: bool")
        .commutative()
        .shape_fn(_equality_shape)
        .not_differentiable()
        .saves()
        .sample([[1], [2]], [1, 2, 3])
        .sample([1, 2], [1, 2, 3], incompatible_shape_error=False)
        .sample(["a", "b"], "a")
        .sample([], True)
    )


Equal = _equality(declare("Equal")).doc("""Computes `x == y`. A str equals its UTF-8 bytes.

    Without `incompatible_shape_error`, shapes that do not broadcast give a single False.

    >>> of.ops.equal([1, 2], 2)
    Tensor([False,  True], dtype=bool)
    """)

NotEqual = _equality(declare("NotEqual")).doc("""Computes `x != y`. A str equals its UTF-8 bytes.

    Without `incompatible_shape_error`, shapes that do not broadcast give a single True.

    >>> of.ops.not_equal([1.0, np.nan], [1.0, np.nan])
    Tensor([False,  True], dtype=bool)
    """)


def _ordering(op: of.Op) -> of.Op:
    return binary(op, REALS, result="bool").not_differentiable().saves()


Less = _ordering(declare("Less")).doc("""Computes `x < y`.

    >>> of.ops.less([1, 2, 3], 2)
    Tensor([ True, False, False], dtype=bool)
    """)

LessEqual = _ordering(declare("LessEqual")).doc("""Computes `x <= y`.

    >>> of.ops.less_equal([1, 2, 3], 2)
    Tensor([ True,  True, False], dtype=bool)
    """)

Greater = _ordering(declare("Greater")).doc("""Computes `x > y`.

    >>> of.ops.greater([1, 2, 3], 2)
    Tensor([False, False,  True], dtype=bool)
    """)

GreaterEqual = _ordering(declare("GreaterEqual")).doc("""Computes `x >= y`.

    >>> of.ops.greater_equal([1, 2, 3], 2)
    Tensor([False,  True,  True], dtype=bool)
    """)


def _connective(op: of.Op) -> of.Op:
    return (
        op.input("x: bool[...]")
        .input("y: bool[...]")
        .output("z: bool[...]")
        .batched()
        .commutative()
        .not_differentiable()
        .saves()
    )


LogicalAnd = _connective(declare("LogicalAnd")).doc("""True where both `x` and `y` are.

    >>> of.ops.logical_and([True, False], True)
    Tensor([ True, False], dtype=bool)
    """)

LogicalOr = _connective(declare("LogicalOr")).doc("""True where `x` or `y` is.

    >>> of.ops.logical_or([True, False], False)
    Tensor([ True, False], dtype=bool)
    """)

LogicalNot = (
    declare("LogicalNot")
    .input("x: bool[...]")
    .output("y: bool[...]")
    .batched()
    .not_differentiable()
    .saves()
    .doc("""True where `x` is false.

    >>> of.ops.logical_not([True, False])
    Tensor([False,  True], dtype=bool)
    """)
)

IsFinite = (
    unary(declare("IsFinite"), FLOATS, result="bool")
    .not_differentiable()
    .saves()
    .doc("""True where `x` is neither infinite nor NaN.

    >>> of.ops.is_finite([1.0, np.inf, np.nan])
    Tensor([ True, False, False], dtype=bool)
    """)
)

IsNan = (
    unary(declare("IsNan"), FLOATS, result="bool")
    .not_differentiable()
    .saves()
    .doc("""True where `x` is NaN.

    >>> of.ops.is_nan([1.0, np.inf, np.nan])
    Tensor([False, False,  True], dtype=bool)
    """)
)

IsInf = (
    unary(declare("IsInf"), FLOATS, result="bool")
    .not_differentiable()
    .saves()
    .doc("""True where `x` is infinite, with either sign.

    >>> of.ops.is_inf([1.0, -np.inf, np.nan])
    Tensor([False,  True, False], dtype=bool)
    """)
)

CheckNumerics = (
    declare("CheckNumerics")
    .attr(f"T: {{{FLOATS}}}")
    .attr("message: string")
    .input("tensor: T[...]")
    .output("output: T[...]")
    .stateful()
    .saves()
    .sample([[1.0, -2.0]], message="logits")
    .sample([], message="")
    .doc("""Returns `tensor` if it is finite, and otherwise raises a KernelError with `message`.

    Its gradient is checked in the same way.

    >>> of.ops.check_numerics([1.0, np.nan], "the loss")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    opforge.KernelError: CheckNumerics: ...the loss: the tensor holds NaN
    """)
)


@CheckNumerics.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return CheckNumerics(dy, f"the gradient of {ctx.attrs['message']!r}")


def _select_shape(condition: of.Shape, t: of.Shape, e: of.Shape) -> of.Shape:
    shape = t.merge(e)
    if not condition.rank:
        return shape
    # A vector stands for the first axis, and anything of higher rank for them all.
    chosen_among, rest = (shape[:1], shape[1:]) if condition.rank == 1 else (shape, of.Shape([]))
    if not condition.is_compatible_with(chosen_among):
        raise ValueError(
            f"the condition has shape {condition}, but must be a scalar, have the shape {shape} "
            "of t and e, or be a vector as long as their first axis. SelectV2 broadcasts"
        )
    return condition.merge(chosen_among) + rest


Select = (
    declare("Select")
    .attr("T: type")
    .input("condition: bool")
    .input("t: T")
    .input("e: T")
    .output("output: T")
    .shape_fn(_select_shape)
    .not_differentiable("condition")
    .saves("condition")
    .sample([[True, False], [False, True]], [[1, 2], [3, 4]], [[5, 6], [7, 8]])
    .sample([True, False], [[1, 2], [3, 4]], [[5, 6], [7, 8]])
    .sample(False, ["a"], ["b"])
    .sample([], [], [])
    .doc("""Takes `t` where `condition` is true and `e` elsewhere. Those two have one shape.

    The condition has that shape too, or is a scalar, or is a vector that chooses whole rows.

    >>> of.ops.select([True, False], [[1, 2], [3, 4]], [[5, 6], [7, 8]])
    Tensor([[1, 2],
            [7, 8]], dtype=int32)
    """)
)


@Select.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    condition, zeros = ctx.inputs[0], ops.zeros_like(dy)
    _, needs_t, needs_e = ctx.needs_gradient
    return (
        None,
        ops.select(condition, dy, zeros) if needs_t else None,
        ops.select(condition, zeros, dy) if needs_e else None,
    )


SelectV2 = (
    declare("SelectV2")
    .attr("T: type")
    .input("condition: bool[...]")
    .input("t: T[...]")
    .input("e: T[...]")
    .output("output: T[...]")
    .batched()
    .not_differentiable("condition")
    .saves("condition")
    .doc("""Takes `t` where `condition` is true and `e` elsewhere. All three broadcast.

    >>> of.ops.select_v2([True, False], [1, 2], 0)
    Tensor([1, 0], dtype=int32)
    """)
)


@SelectV2.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    condition = ctx.inputs[0]
    _, needs_t, needs_e = ctx.needs_gradient
    return (
        None,
        ops.select_v2(condition, dy, 0) if needs_t else None,
        ops.select_v2(condition, 0, dy) if needs_e else None,
    )


def _where_shape(input: of.Shape) -> of.Shape:
    return of.Shape([None, input.rank])


Where = (
    declare("Where")
    .attr(f"T: {{{NUMBERS}, bool}} = bool")
    .input("input: T")
    .output("index: int64")
    .shape_fn(_where_shape)
    .not_differentiable()
    .saves()
    .sample([[0, 3], [4, 0]])
    .sample([True, False])
    .sample([[]])
    .doc("""The coordinates of the elements that are not zero, one to a row, in row-major order.

    >>> of.ops.where([[0, 3], [4, 0]])
    Tensor([[0, 1],
            [1, 0]], dtype=int64)
    """)
)
