"""The fused ops that work on sizes and indices."""

from typing import Any

import numpy as np

import opforge as of
from opforge_kernels.numpy.arrays.repeating import stretched
from opforge_kernels.numpy.pointwise import BASELINE, Array
from opforge_ops import fused_arrays
from opforge_ops.arrays.reshaping import reshaped
from opforge_ops.size_formulas import from_items, from_shapes


@fused_arrays.Regroup.kernel(priority=BASELINE)
def regroup(
    x: Array, measured: list[Array], *, sizes: tuple[str, ...], before: Any, after: Any
) -> Any:
    x = x.transpose(before) if before else x
    wanted: Any = from_shapes(sizes)([x, *measured])
    if not x.size:  # NumPy cannot work out a -1 that stands beside a 0
        wanted = reshaped(of.Shape(x.shape), wanted).dims
    y = x.reshape(wanted)
    return y.transpose(after) if after else y


@fused_arrays.Cut.kernel(priority=BASELINE)
def cut(x: Array, measured: list[Array], *, sizes: tuple[str, ...]) -> Any:
    bounds = from_shapes(sizes)([x, *measured])
    return x[tuple(map(slice, bounds[::2], bounds[1::2]))]


@fused_arrays.Stretch.kernel(priority=BASELINE)
def stretch(x: Array, measured: list[Array], *, sizes: tuple[str, ...]) -> Any:
    return stretched(x, from_shapes(sizes)([x, *measured]))


@fused_arrays.Count.kernel(priority=BASELINE)
def count(measured: list[Array], *, sizes: tuple[str, ...], T: of.DType) -> Any:
    start, limit = from_shapes(sizes)(measured)
    return np.arange(start, limit, dtype=T.numpy)


@fused_arrays.Sizes.kernel(priority=BASELINE)
def calculate(shapes: list[Array], *, sizes: tuple[str, ...], shape: Any, T: of.DType) -> Any:
    items = from_items(sizes)([vector.tolist() for vector in shapes])
    return np.array(items, T.numpy).reshape(shape.dims)


@fused_arrays.Take.kernel(priority=BASELINE)
def take(x: Array, indices: Array, *, axis: int) -> Any:
    if not x.size:  # NumPy would check no index
        np.broadcast_to(0, x.shape[axis])[indices]
    return x.take(indices, axis) if indices.ndim else x[(slice(None),) * axis + (indices[()], ...)]


@fused_arrays.TakeNd.kernel(priority=BASELINE)
def take_nd(x: Array, indices: Array, *, depth: int) -> Any:
    key: list[Any] = [indices[..., axis] for axis in range(depth)]
    if not x.size:
        np.broadcast_to(0, x.shape[:depth])[*key]
    return x[*key, ...]
