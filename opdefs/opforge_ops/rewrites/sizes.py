"""Arithmetic on shapes, which is often known beforehand or only there to feed a Reshape."""

from typing import Any

import numpy as np

import opforge as of
from opforge.optimiser import producer, readers, rewrite
from opforge_ops import fused
from opforge_ops.library import ops
from opforge_ops.rewrites.operands import given_attrs

_UNKNOWN = -1


def _sizes(x: of.Value) -> Any:
    """What is known of the shape, provided that `x` is still computed if nobody measures it.

    Otherwise the errors of the nodes that lead to it would be lost.
    """
    if x.shape.rank is None or not (readers(x) > 1 or x.node.op.name == "Placeholder"):
        return None
    sizes = [_UNKNOWN if size is None else size for size in x.shape]
    return np.array(sizes, np.int64) if max(sizes, default=0) < 2**31 else None


@rewrite(ops.shape, stage="constants")
def known_shape(node: of.Node) -> Any:
    sizes = _sizes(node.inputs[0])
    return None if sizes is None or _UNKNOWN in sizes else sizes.astype(node.outputs[0].dtype)


@rewrite(ops.strided_slice, stage="constants")
def known_part_of_shape(node: of.Node) -> Any:
    shape = producer(node.inputs[0], ops.shape, shared=True)
    sizes = _sizes(shape.inputs[0]) if shape else None
    part = None if sizes is None else _sliced(sizes, node)
    return None if part is None or _UNKNOWN in part else part.astype(node.outputs[0].dtype)


def _sliced(array: Any, node: of.Node) -> Any:
    """What a StridedSlice would take from `array`."""
    bounds = [value.constant for value in node.inputs[1:]]
    if any(bound is None for bound in bounds):
        return None
    return ops.strided_slice(array, *bounds, **given_attrs(node))


@rewrite(ops.reshape, stage="reshapes")
def reshape_with_own_sizes(node: of.Node) -> Any:
    """`reshape(x, [shape(x)[0], shape(x)[1], 12, 32])`, as exporters write it for any batch."""
    x, shape = node.inputs
    packed = producer(shape, ops.pack, shared=True)
    if packed is None or shape.shape.rank != 1 or x.shape.rank is None:
        return None
    items = packed.inputs
    kept = max((axis + 1 for axis, item in enumerate(items) if item.constant is None), default=0)
    if kept > x.shape.rank or not all(_is_size(items[axis], x, axis) for axis in range(kept)):
        return None
    return fused.Regroup(x, kept=kept, sizes=np.array([item.constant for item in items[kept:]]))


def _is_size(item: of.Value, x: of.Value, axis: int) -> bool:
    if item.constant is not None:
        return bool(item.constant == x.shape[axis])
    picked = producer(item, ops.strided_slice, shared=True)
    shape = producer(picked.inputs[0], ops.shape, shared=True) if picked else None
    if picked is None or shape is None or shape.inputs[0] is not x:
        return False
    return bool(_sliced(np.arange(len(x.shape)), picked) == axis)
