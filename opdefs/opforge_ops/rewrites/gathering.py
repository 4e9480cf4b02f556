"""`gather(x, where(i < 0, i + size, i))`, which is how an index counts from the end."""

import functools
from typing import Any

import numpy as np

import opforge as of
from opforge.optimiser import producer, rewrite
from opforge_ops import fused_arrays
from opforge_ops.library import ops
from opforge_ops.rewrites.forms import find, form
from opforge_ops.rewrites.size_arithmetic import formulas, is_size_of

_WRAPPED = form(ops.select_v2, form(ops.less, "i", "zero"), form(ops.add_v2, "i", "size"), "i")
_rewrite = functools.partial(rewrite, stage="reshapes", needs=[ops.select_v2])


@_rewrite(ops.gather_v2)
def gather_from_either_end(node: of.Node) -> Any:
    x, indices, axis = node.inputs
    if axis.constant is None or not x.shape.rank or node.attrs["batch_dims"]:
        return None
    along = x.shape.axis(axis.constant.item())
    unwrapped = _unwrapped(indices, x, np.array(along))
    return None if unwrapped is None else fused_arrays.Take(x, unwrapped, axis=along)


@_rewrite(ops.gather_nd)
def gather_tuples_from_either_end(node: of.Node) -> Any:
    x, indices = node.inputs
    depth = indices.shape[-1]
    if not depth or depth > (x.shape.rank or 0) or node.attrs["bad_indices_policy"] == "IGNORE":
        return None
    unwrapped = _unwrapped(indices, x, np.arange(depth))
    return None if unwrapped is None else fused_arrays.TakeNd(x, unwrapped, depth=depth)


def _unwrapped(indices: of.Value, x: of.Value, axes: Any) -> of.Value | None:
    """The `i` of the formula, if its `size` is an array like `axes` that has their sizes."""
    select = producer(indices, ops.select_v2)
    match = find(select, _WRAPPED) if select and indices.dtype == "int64" else None
    if match is None:
        return None
    i: of.Value = match.named["i"]
    zero, size = match.named["zero"], match.named["size"]
    if zero.shape.rank or formulas(zero) != [("0",)] or size.shape != axes.shape:
        return None
    if axes.ndim and (not i.shape.rank or i.shape[-1] != len(axes)):
        return None
    return i if is_size_of(size, x, axes.ravel().tolist()) else None
