"""Sum and its relatives, which collapse any set of axes."""

from typing import Any

import opforge as of
from opforge_ops.complex_numbers import PART_TYPES, conj
from opforge_ops.library import NUMBERS, REALS, declare, ops
from opforge_ops.shape_rules import Constant, distinct_axes, of_rank
from opforge_ops.sizes import from_start, has_symbols, rank, reshape_like, shaped_like, sizes


def _reduced_shape(
    input: of.Shape, axes: of.Shape, *, keep_dims: bool, reduction_indices_value: Constant
) -> of.Shape:
    count = axes.size
    if input.rank is None or count == 0:
        return input
    if reduction_indices_value is not None:
        reduced = distinct_axes(input, reduction_indices_value.flat)
        return input.reduce(reduced, keep_dims=keep_dims)
    if count is not None and count > input.rank:
        raise ValueError(f"shape {input} does not have {count} axes to reduce")
    if keep_dims:
        return of.Shape(1 if size == 1 else None for size in input)
    return of_rank(None if count is None else input.rank - count)


def _reduction(name: str, types: str | None) -> of.Op:
    """A reduction of the given types, or without any of bool."""
    op = declare(name).attr("keep_dims: bool = false")
    element = "bool"
    values: list[list[int]] = [[False, False, True], [False, True, True]]
    if types:
        op.attr(f"T: {{{types}}}")
        element, values = "T", [[1, 5, 3], [4, 2, 6]]
    return (
        op.attr("Tidx: {int32, int64} = int32")
        .input(f"input: {element}")
        .input("reduction_indices: Tidx")
        .output(f"output: {element}")
        .shape_fn(_reduced_shape)
        .sample(values, 0)
        .sample(values, [-1], keep_dims=True)
        .sample(values, [1, 0])
        .sample(values, [[1], [0]])
        .sample(values, [])
        .sample([[], []], 0)
    )


Sum = (
    _reduction("Sum", NUMBERS)
    .saves("reduction_indices")
    .linear("input")
    .doc("""The sum over some axes. Integers wrap around on overflow.

    `reduction_indices` is an axis or a list of distinct axes; an empty list reduces nothing.
    With `keep_dims`, each reduced axis stays, with size 1.

    >>> of.ops.sum([[1, 2], [3, 4]], 0)
    Tensor([4, 6], dtype=int32)
    """)
)

Mean = (
    _reduction("Mean", NUMBERS)
    .saves("reduction_indices")
    .linear("input")
    .doc("""The mean over some axes, given as for Sum.

    Integers round toward zero. The mean of no elements is NaN for real floats, and otherwise 0.

    >>> of.ops.mean([[1.0, 2.0], [3.0, 4.0]], [0, 1], keep_dims=True)
    Tensor([[2.5]], dtype=float32)
    """)
)

Prod = (
    _reduction("Prod", NUMBERS)
    .saves("input", "reduction_indices")
    .doc("""The product over some axes, given as for Sum.

    >>> of.ops.prod([[1, 2], [3, 4]], -1)
    Tensor([ 2, 12], dtype=int32)
    """)
)

Max = (
    _reduction("Max", REALS)
    .saves("input", "reduction_indices", "output")
    .doc("""The greatest element over some axes, given as for Sum.

    A NaN wins. No elements give -inf, or the least integer. Ties share the gradient equally.

    >>> of.ops.max([[1, 5], [3, 4]], 0)
    Tensor([3, 5], dtype=int32)
    """)
)

Min = (
    _reduction("Min", REALS)
    .saves("input", "reduction_indices", "output")
    .doc("""The least element over some axes, given as for Sum.

    A NaN wins. No elements give inf, or the greatest integer. Ties share the gradient equally.

    >>> of.ops.min([[1, 5], [3, 4]], 0)
    Tensor([1, 4], dtype=int32)
    """)
)

All = (
    _reduction("All", None)
    .not_differentiable()
    .saves()
    .doc("""Whether every element is true, over some axes, given as for Sum.

    >>> of.ops.all([[True, True], [True, False]], 1)
    Tensor([ True, False], dtype=bool)
    """)
)

Any_ = (
    _reduction("Any", None)
    .not_differentiable()
    .saves()
    .doc("""Whether some element is true, over some axes, given as for Sum.

    >>> of.ops.any([[False, False], [True, False]], 1)
    Tensor([False,  True], dtype=bool)
    """)
)


@Sum.gradient
def _sum_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None]:
    x, dy = ctx.inputs[0], _with_kept_axes(ctx, dy)
    if has_symbols(of.shape_of(x)):  # which the shape of a BroadcastTo would lose
        return ops.add_v2(ops.zeros_like(x), dy), None
    return shaped_like(ops.broadcast_to(dy, sizes(x)), x), None


@Mean.gradient
def _mean_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None]:
    dtype = of.dtype_of(dy)
    if dtype in ("float32", "float64"):
        return _sum_gradient(ctx, ops.real_div(dy, _count(ctx, dtype.name)))
    if dtype.kind == "complex":
        count = ops.cast(_count(ctx, PART_TYPES[dtype.name]), dtype)
        return _sum_gradient(ctx, ops.real_div(dy, count))
    # The count may not fit a float of 16 bits.
    share = ops.real_div(ops.cast(dy, "float32"), _count(ctx, "float32"))
    return _sum_gradient(ctx, ops.cast(share, dtype))


@Prod.gradient
def _prod_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None]:
    """Multiply what comes before an element by what comes after it, as y / x fails at zeros."""
    x = ctx.inputs[0]
    is_reduced = _is_reduced(ctx)
    _, order = ops.top_k_v2(ops.cast(is_reduced, "int32"), rank(x))
    reduced_first = ops.transpose(x, order)
    factors = ops.prod(ops.select_v2(is_reduced, sizes(x), 1), 0)
    products = ops.prod(ops.select_v2(is_reduced, 1, sizes(x)), 0)
    table = ops.reshape(reduced_first, ops.pack([factors, products]))
    before = ops.cumprod(table, 0, exclusive=True)
    after = ops.cumprod(table, 0, exclusive=True, reverse=True)
    others = reshape_like(ops.mul(before, after), reduced_first)
    others = ops.transpose(others, ops.invert_permutation(order))
    return shaped_like(ops.mul(conj(others), _with_kept_axes(ctx, dy)), x), None


@Max.gradient
@Min.gradient
def _extreme_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None]:
    x, axes = ctx.inputs
    is_extreme = ops.cast(ops.equal(x, _with_kept_axes(ctx, ctx.outputs[0])), of.dtype_of(dy))
    share = ops.real_div(_with_kept_axes(ctx, dy), ops.sum(is_extreme, axes, keep_dims=True))
    return shaped_like(ops.mul(is_extreme, share), x), None


def _with_kept_axes(ctx: of.GradientContext, y: Any) -> Any:
    """A value of the output's shape, made to broadcast against the input."""
    if ctx.attrs["keep_dims"] or of.shape_of(y).rank == 0:
        return y
    axes = _known_axes(ctx)
    if axes is None:
        return ops.reshape(y, ops.select_v2(_is_reduced(ctx), 1, sizes(ctx.inputs[0])))
    for axis in sorted(axes):
        y = ops.expand_dims(y, axis)
    return y


def _known_axes(ctx: of.GradientContext) -> list[int] | None:
    shape, axes = of.shape_of(ctx.inputs[0]), of.constant_value(ctx.inputs[1])
    return None if shape.rank is None or axes is None else distinct_axes(shape, axes.flat)


def _is_reduced(ctx: of.GradientContext) -> Any:
    """A bool for each axis of the input."""
    x, axes = ctx.inputs
    one_hot = ops.one_hot(ops.reshape(from_start(axes, x), [-1]), rank(x), True, False)
    return ops.any(one_hot, 0)


def _count(ctx: of.GradientContext, dtype: str) -> Any:
    """The number of elements that go into each output, or 1 if there are none."""
    x, axes = ctx.inputs[0], _known_axes(ctx)
    known = None if axes is None else of.Shape(of.shape_of(x)[axis] for axis in axes).size
    if isinstance(known, int):
        return max(known, 1)
    reduced_sizes = ops.select_v2(_is_reduced(ctx), sizes(x), 1)
    return ops.maximum(ops.prod(ops.cast(reduced_sizes, dtype), 0), 1)
