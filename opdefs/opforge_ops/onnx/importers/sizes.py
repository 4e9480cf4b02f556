"""Shape arithmetic that keeps what is known of each size, though others may be symbolic.

A size is an int64 scalar. A shape is a Pack of sizes, which later converters take apart again.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import opforge as of
from opforge_ops.arrays.joining import Pack
from opforge_ops.arrays.measuring import Shape
from opforge_ops.arrays.strided import StridedSlice
from opforge_ops.library import ops
from opforge_ops.precision import cast
from opforge_ops.shape_rules import MAX_RANK

LARGEST = 2**63 - 1


def rank(x: of.Value) -> int:
    """If it is unknown, the error names the node that lost it."""
    return len(x.shape)


def position(axis: int, count: int) -> int:
    """An axis, counted from the start."""
    if not -count <= axis < count:
        raise ValueError(f"axis {axis} is out of range for rank {count}")
    return axis % count


def checked_axis(x: Any, axis: int, *, may_be_end: bool = False) -> Any:
    """The axis as a value, which fails to be computed if it is out of range for `x`."""
    speck = ops.fill(ops.ones_like(ops.shape(x, "int64")), integers(0))
    tried = ops.expand_dims(speck, axis) if may_be_end and axis >= 0 else ops.sum(speck, axis)
    return ops.reshape(tried, integers([])) + axis


def integers(given: Any) -> Any:
    """An int64 value, from an input or from the attribute that older opsets have for it."""
    if not isinstance(given, of.Value):
        return of.constant(np.array(given, np.int64))
    if given.dtype.kind != "int":
        raise ValueError(f"sizes, axes and indices must be integers, not {given.dtype}")
    return cast(given, "int64")


def known(value: Any) -> Any:
    """The Python number or list that a value is known to be, or None."""
    array = of.constant_value(value)
    return None if array is None else array.tolist()


def scalar(x: Any) -> Any:
    """Exporters often give a vector of one item where ONNX asks for a scalar."""
    return x if x.shape.rank == 0 else ops.reshape(x, integers([]))


def size(x: of.Value, axis: int) -> Any:
    static = x.shape[axis]
    return ops.shape(x, "int64")[axis] if static is None else integers(static)


def sizes(x: of.Value) -> list[Any]:
    if x.shape.is_known:
        return list(map(integers, x.shape))
    count, shape = rank(x), ops.shape(x, "int64")
    return [shape[i] if x.shape[i] is None else integers(x.shape[i]) for i in range(count)]


def is_size_of(item: of.Value, x: of.Value, axis: int) -> bool:
    """Whether an item is sure to equal the size of that axis of `x`."""
    if item.node.op is not StridedSlice:
        return known(item) is not None and known(item) == x.shape[axis]
    source, index, *_ = item.node.inputs
    return source.node.op is Shape and source.node.inputs[0] is x and known(index) == [axis]


def product(factors: Iterable[Any]) -> Any:
    kept = [factor for factor in factors if known(factor) != 1]
    return functools.reduce(ops.mul, kept) if kept else integers(1)


def is_packed(value: of.Value) -> bool:
    return value.node.op is Pack and value.shape.rank == 1


def items(vector: Any) -> list[Any]:
    """The scalars of a vector that has at most two for each axis."""
    count = vector.shape.with_rank(1)[0]
    if count is None:
        raise NotImplementedError("a list of sizes or axes whose length is unknown")
    if count > 2 * MAX_RANK:
        raise ValueError(f"a list of sizes or axes cannot have {count} items")
    if vector.constant is not None:
        return list(map(of.constant, vector.constant))
    return list(vector.node.inputs) if is_packed(vector) else [vector[i] for i in range(count)]


def vector(scalars: Sequence[Any]) -> Any:
    return ops.pack(list(map(integers, scalars))) if scalars else integers([])


def spread(values: Any, axes: Any, others: Sequence[Any]) -> list[Any]:
    """An item for each axis: from the vector `values` for those in `axes`, else from `others`."""
    result, count = list(others), len(others)
    values = integers(values)
    axes = count_to(size(values, 0)) if axes is None else integers(axes)
    if known(axes) is None or values.shape.size is None:
        places = from_start(shaped(axes, [None]), count)[:, None]
        return items(ops.tensor_scatter_update(vector(others), places, values))
    listed, given = items(axes), items(values)
    if len(given) != len(listed):
        raise ValueError(f"it has {len(given)} values for {len(listed)} axes")
    if not len(listed) <= count <= MAX_RANK:
        raise ValueError(f"it lists {len(listed)} axes of a tensor of rank {count}")
    for axis, value in zip(listed, given, strict=True):
        result[position(known(axis), count)] = value
    return result


def shaped(x: Any, shape: Iterable[int | None]) -> Any:
    """The value with all that is known of its shape, which the run checks."""
    merged = x.shape.merge(shape)
    return x if merged == x.shape else ops.ensure_shape(x, merged)


def reshaped(x: Any, wanted: Sequence[Any]) -> Any:
    static = [known(integers(item)) for item in wanted]
    return shaped(ops.reshape(x, vector(wanted)), [None if n == -1 else n for n in static])


def trailing(x: Any, count: int) -> Any:
    """With `count` more axes of size 1, so that it broadcasts along an earlier axis."""
    return x[..., *[None] * count] if count > 0 else x


def count_to(limit: Any) -> Any:
    return ops.range(integers(0), limit, 1)


def clamped(indices: Any, limit: Any) -> Any:
    """The nearest indices that lie inside an axis of this size."""
    return ops.maximum(ops.minimum(indices, limit - 1), 0)


def from_start(indices: Any, limit: Any) -> Any:
    """Indices into an axis of this size, with the negative ones counted from the start instead."""
    indices = integers(indices)
    if indices.constant is not None and (indices.constant >= 0).all():
        return indices
    return ops.select_v2(indices < 0, indices + limit, indices)


def tuples_from_start(indices: Any, x: Any, skipped: int = 0) -> Any:
    """`from_start` for tuples, which index the axes of `x` after the first `skipped`."""
    depth = indices.shape[-1]
    if depth is None or x.shape.rank is None:
        return from_start(indices, ops.shape(x, "int64")[skipped : skipped + size(indices, -1)])
    if not 0 <= skipped < skipped + depth <= rank(x):
        raise ValueError(f"{depth} indices after {skipped} batch axes do not fit {x.shape}")
    return from_start(indices, vector(sizes(x)[skipped : skipped + depth]))


def coordinates(shape: Sequence[Any]) -> list[Any]:
    """For each axis of a tensor of these sizes, the index of every element along it."""
    lines = [trailing(count_to(n), len(shape) - 1 - axis) for axis, n in enumerate(shape)]
    return [ops.broadcast_to(line, vector(shape)) for line in lines]


def is_last(x: Any, axis: int) -> bool:
    """Whether this is known to be the last axis."""
    return axis == -1 or (x.shape.rank is not None and position(axis, rank(x)) == rank(x) - 1)


def with_last(x: Any, axis: int) -> Any:
    """With this axis and the last one swapped. Doing it again undoes it."""
    if is_last(x, axis):
        return x
    if x.shape.rank is None:
        count = integers(ops.rank(x))
        pair = from_start(vector([checked_axis(x, axis), -1]), count)
        swapped = ops.tensor_scatter_update(count_to(count), pair[:, None], pair[::-1])
        return ops.transpose(x, swapped)
    order = list(range(rank(x)))
    order[axis], order[-1] = order[-1], order[axis]
    return ops.transpose(x, order)
