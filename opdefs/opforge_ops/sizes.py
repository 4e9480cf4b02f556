"""Sizes, axes and indices for gradients: constants where they are known, and ops where not."""

from typing import Any

import numpy as np

import opforge as of
from opforge_ops.library import ops


def has_symbols(shape: of.Shape) -> bool:
    """Whether a size is a compiler's symbol, which counts as known but has no value yet."""
    return shape.is_known and not all(isinstance(size, int) for size in shape)


def sizes(value: Any) -> Any:
    """The shape of a value, as an int32 vector."""
    shape = of.shape_of(value)
    is_constant = shape.is_known and not has_symbols(shape)
    return np.array(shape.dims, np.int32) if is_constant else ops.shape(value)


def rank(value: Any) -> Any:
    """The rank of a value, as an int32 scalar."""
    known = of.shape_of(value).rank
    return ops.rank(value) if known is None else np.int32(known)


def as_int32(indices: Any) -> Any:
    """Sizes or axes of any integer type, in the type of `sizes` and `rank`."""
    known = of.constant_value(indices)
    if known is not None:
        return known.astype(np.int32)
    return indices if of.dtype_of(indices) == "int32" else ops.cast(indices, "int32")


def as_scalar(value: Any) -> Any:
    """An input that may be a vector of one item."""
    return value if of.shape_of(value).rank == 0 else ops.reshape(value, np.zeros(0, np.int32))


def from_start(axes: Any, value: Any) -> Any:
    """Axes of `value`, with the negative ones counted from the start instead."""
    known, count = of.constant_value(axes), of.shape_of(value).rank
    if known is not None and count:
        return (known % count).astype(np.int32)
    return ops.floor_mod(as_int32(axes), rank(value))


def shaped_like(value: Any, like: Any) -> Any:
    """A value that has the shape of `like`, with all that is known of that shape."""
    shape = of.shape_of(value)
    merged = shape.merge(of.shape_of(like))
    return value if merged.named_dims == shape.named_dims else ops.ensure_shape(value, merged)


def reshape_like(value: Any, like: Any) -> Any:
    return shaped_like(ops.reshape(value, sizes(like)), like)


def sum_all(value: Any) -> Any:
    return ops.sum(ops.reshape(value, [-1]), 0)


def positions(shape: Any) -> Any:
    """A tensor of the given sizes that holds the row-major offset of each element.

    An op that only copies elements shows, when it is run on this, where each one came from.
    """
    return ops.reshape(ops.range(0, ops.prod(shape, 0), 1), shape)


def add_back(gradient: Any, origins: Any, shape: Any, like: Any) -> Any:
    """Sum `gradient` into the places of `like` that `origins` took from `positions(shape)`."""
    return reshape_like(ops.unsorted_segment_sum(gradient, origins, ops.prod(shape, 0)), like)
