"""Arithmetic on shapes, which is often known beforehand."""

from typing import Any

import numpy as np

import opforge as of
from opforge.optimiser import producer, readers, rewrite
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
