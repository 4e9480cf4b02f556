"""Nodes that only pass a value on."""

from typing import Any

import opforge as of
from opforge.optimiser import rewrite
from opforge_ops.library import ops
from opforge_ops.rewrites.operands import is_fusable, number


@rewrite(ops.identity, ops.identity_n, ops.stop_gradient, stage="identities")
def pass_on(node: of.Node) -> Any:
    return node.inputs


@rewrite(ops.cast, stage="identities")
def cast_to_same_type(node: of.Node) -> Any:
    (x,), (y,) = node.inputs, node.outputs
    return x if x.dtype is y.dtype else None


@rewrite(ops.ensure_shape, stage="identities")
@rewrite(ops.ensure_shape, stage="reshapes")  # by then more shapes are known
def ensure_known_shape(node: of.Node) -> Any:
    (x,), (y,) = node.inputs, node.outputs
    return x if x.shape == y.shape else None


@rewrite(ops.mul, stage="constants")  # by then the factor is folded
def multiply_by_one(node: of.Node) -> Any:
    if not is_fusable(node.outputs[0]):
        return None
    x, y = node.inputs
    return x if number(node, 1) == 1 else y if number(node, 0) == 1 else None
