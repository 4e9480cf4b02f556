"""Nodes that only pass a value on."""

from collections import Counter
from typing import Any

import opforge as of
from opforge.optimiser import readers, rewrite
from opforge_ops.library import ops
from opforge_ops.rewrites.operands import is_fusable, number


@rewrite(ops.identity, ops.stop_gradient, stage="identities")
def pass_on(node: of.Node) -> Any:
    return node.inputs


@rewrite(ops.identity_n, stage="identities")
def pass_on_all(node: of.Node) -> Any:
    """Unless it is the only reason why one of its inputs is computed."""
    uses = Counter(node.inputs)
    unread = (x for x, y in zip(node.inputs, node.outputs, strict=True) if not readers(y))
    is_spare = all(x.constant is not None or readers(x) > uses[x] for x in unread)
    return node.inputs if is_spare else None


@rewrite(ops.cast, stage="identities")
def cast_to_same_type(node: of.Node) -> Any:
    (x,), (y,) = node.inputs, node.outputs
    return x if x.dtype is y.dtype else None


@rewrite(ops.ensure_shape, stage="identities")
@rewrite(ops.ensure_shape, stage="reshapes")  # by then more shapes are known
def ensure_known_shape(node: of.Node) -> Any:
    (x,), (y,) = node.inputs, node.outputs
    return x if x.shape == x.shape.merge(y.shape) else None


@rewrite(ops.mul, stage="constants")  # by then the factor is folded
def multiply_by_one(node: of.Node) -> Any:
    if not is_fusable(node.outputs[0]):
        return None
    x, y = node.inputs
    return x if number(node, 1) == 1 else y if number(node, 0) == 1 else None
