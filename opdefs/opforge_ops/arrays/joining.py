"""Ops that join several tensors into one, or cut one into several."""

import functools
from typing import Any

import opforge as of
from opforge_ops.library import declare, ops
from opforge_ops.shape_rules import Constant, exact_quotient, insert_axis, of_rank, require_one_item
from opforge_ops.sizes import as_int32, as_scalar, from_start, shaped_like, sizes


def _pack_shape(values: list[of.Shape], *, axis: int) -> of.Shape:
    return insert_axis(functools.reduce(of.Shape.merge, values), axis, len(values))


Pack = (
    declare("Pack")
    .attr("N: int >= 1")
    .attr("T: type")
    .attr("axis: int = 0")
    .input("values: N * T")
    .output("output: T")
    .shape_fn(_pack_shape)
    .saves()
    .linear("values")
    .sample([[1, 2], [3, 4], [5, 6]], axis=-1)
    .sample([1])
    .sample([[], []])
    .doc("""Stacks tensors of one shape along a new axis.

    >>> of.ops.pack([[1], [2], [3]], axis=1)
    Tensor([[1, 2, 3]], dtype=int32)
    """)
)


@Pack.gradient
def _pack_gradient(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.unpack(dy, ctx.attrs["N"], ctx.attrs["axis"])


def _unpack_shapes(value: of.Shape, *, num: int, axis: int) -> list[of.Shape]:
    if value[axis] not in (num, None):
        raise ValueError(f"num is {num}, but must be the size of axis {axis} of shape {value}")
    return [value.reduce([axis])] * num


Unpack = (
    declare("Unpack")
    .attr("num: int >= 0")
    .attr("T: type")
    .attr("axis: int = 0")
    .input("value: T")
    .output("output: num * T")
    .shape_fn(_unpack_shapes)
    .saves()
    .linear("value")
    .sample([[1, 2, 3], [4, 5, 6]], num=3, axis=-1)
    .sample([[], []], num=2)
    .doc("""The `num` slices along an axis of that size, each without the axis.

    >>> of.ops.unpack([[1, 2], [3, 4]], num=2, axis=1)
    [Tensor([1, 3], dtype=int32), Tensor([2, 4], dtype=int32)]
    """)
)


@Unpack.gradient
def _unpack_gradient(ctx: of.GradientContext, dy: list[Any]) -> Any:
    return ops.pack(dy, ctx.attrs["axis"])


def _concat_shape(values: list[of.Shape], axis: of.Shape, *, axis_value: Constant) -> of.Shape:
    require_one_item(axis=axis)
    ranks = {shape.rank for shape in values if shape.rank is not None}
    if len(ranks) > 1:
        raise ValueError(f"the values must have one rank, but have ranks {sorted(ranks)}")
    if ranks == {0}:
        raise ValueError("scalars have no axis to join along; Pack makes one")
    if axis_value is None:
        return of_rank(min(ranks, default=None))
    along, joined = axis_value.item(), of.Shape(None)
    for index, shape in enumerate(values):
        if not joined.is_compatible_with(shape.with_size(along, None)):
            raise ValueError(f"values[{index}] has shape {shape}, but must have shape {joined}")
        joined = joined.merge(shape.with_size(along, None))
    lengths = [shape[along] for shape in values]
    return joined.with_size(along, None if None in lengths else sum(filter(None, lengths)))


ConcatV2 = (
    declare("ConcatV2")
    .attr("N: int >= 2")
    .attr("T: type")
    .attr("Tidx: {int32, int64} = int32")
    .input("values: N * T")
    .input("axis: Tidx")
    .output("output: T")
    .shape_fn(_concat_shape)
    .saves("axis")
    .linear("values")
    .sample([[[1], [2]], [[3, 4], [5, 6]]], -1)
    .sample([[1, 2], [], [3]], 0)
    .sample([[1, 2], [3]], [0])
    .doc("""Joins tensors end to end along an axis. Their other sizes must agree.

    >>> of.ops.concat_v2([[1, 2], [3]], 0)
    Tensor([1, 2, 3], dtype=int32)
    """)
)


@ConcatV2.gradient
def _concat_gradient(ctx: of.GradientContext, dy: Any) -> tuple[list[Any], None]:
    values, axis = ctx.inputs
    known = of.constant_value(axis)
    lengths: Any = [None if known is None else of.shape_of(value)[known.item()] for value in values]
    axis = as_scalar(axis)
    if known is None:
        lengths = ops.gather_v2(ops.pack(list(map(sizes, values))), from_start(axis, dy), 1)
    elif None in lengths:  # a compiler would have to call a gather back
        lengths = ops.pack([sizes(value)[known.item()] for value in values])
    parts = ops.split_v(dy, lengths, as_int32(axis), len(values))
    return list(map(shaped_like, parts, values)), None


def _split_shapes(
    split_dim: of.Shape, value: of.Shape, *, num_split: int, split_dim_value: Constant
) -> list[of.Shape]:
    if split_dim_value is None:
        return [of_rank(value.rank)] * num_split
    axis = int(split_dim_value)
    length = exact_quotient(f"the size of axis {axis}", value[axis], num_split)
    return [value.with_size(axis, length)] * num_split


Split = (
    declare("Split")
    .attr("num_split: int >= 1")
    .attr("T: type")
    .input("split_dim: int32[]")
    .input("value: T")
    .output("output: num_split * T")
    .shape_fn(_split_shapes)
    .saves("split_dim")
    .linear("value")
    .sample(-1, [[1, 2, 3, 4], [5, 6, 7, 8]], num_split=2)
    .sample(0, [], num_split=3)
    .doc("""Cuts a tensor into `num_split` equal parts along an axis.

    >>> of.ops.split(0, [1, 2, 3, 4], num_split=2)
    [Tensor([1, 2], dtype=int32), Tensor([3, 4], dtype=int32)]
    """)
)


@Split.gradient
def _split_gradient(ctx: of.GradientContext, dy: list[Any]) -> tuple[None, Any]:
    axis, value = ctx.inputs
    return None, _joined(dy, axis, value)


def split_lengths(total: int | None, wanted: list[int]) -> list[Any]:
    """The lengths that are asked for, with the one that is -1 worked out, or else None."""
    if wanted.count(-1) > 1 or min(wanted) < -1:
        raise ValueError(f"size_splits is {wanted}, but only one may be negative, and that is -1")
    rest = None if total is None else total - sum(length for length in wanted if length != -1)
    if rest and (rest < 0 or -1 not in wanted):
        raise ValueError(f"size_splits is {wanted}, but must add up to the axis's size, {total}")
    return [rest if length == -1 else length for length in wanted]


def _split_v_shapes(
    value: of.Shape,
    size_splits: of.Shape,
    split_dim: of.Shape,
    *,
    num_split: int,
    size_splits_value: Constant,
    split_dim_value: Constant,
) -> list[of.Shape]:
    require_one_item(split_dim=split_dim)
    if split_dim_value is None:
        return [of_rank(value.rank)] * num_split
    axis = split_dim_value.item()
    if size_splits_value is None:
        return [value.with_size(axis, None)] * num_split
    lengths = split_lengths(value[axis], size_splits_value.tolist())
    return [value.with_size(axis, length) for length in lengths]


SplitV = (
    declare("SplitV")
    .attr("num_split: int >= 1")
    .attr("T: type")
    .attr("Tlen: {int8, int32, int64} = int64")
    .input("value: T")
    .input("size_splits: Tlen[num_split]")
    .input("split_dim: int32")
    .output("output: num_split * T")
    .shape_fn(_split_v_shapes)
    .saves("split_dim")
    .linear("value")
    .sample([[1, 2, 3], [4, 5, 6]], [1, 0, -1], 1, num_split=3)
    .sample([], [0], 0, num_split=1)
    .sample([1, 2, 3], [1, 2], [0], num_split=2)
    .doc("""Cuts a tensor along an axis into parts of given lengths. One may be -1, for the rest.

    >>> of.ops.split_v([1, 2, 3, 4], [1, -1], 0, num_split=2)
    [Tensor([1], dtype=int32), Tensor([2, 3, 4], dtype=int32)]
    """)
)


@SplitV.gradient
def _split_v_gradient(ctx: of.GradientContext, dy: list[Any]) -> tuple[Any, None, None]:
    value, _, axis = ctx.inputs
    return _joined(dy, axis, value), None, None


def _joined(parts: list[Any], axis: Any, like: Any) -> Any:
    return shaped_like(parts[0] if len(parts) == 1 else ops.concat_v2(parts, axis), like)
