"""A Regroup takes in the Transposes on either side, once no other pass has a use for them."""

from typing import Any

import opforge as of
from opforge.optimiser import producer, rewrite
from opforge_ops.fused_arrays import Regroup
from opforge_ops.library import ops
from opforge_ops.rewrites.operands import call_on
from opforge_ops.rewrites.transposes import order_of


@rewrite(Regroup, stage="views", needs=[ops.transpose])
def transpose_before(node: of.Node) -> Any:
    source = producer(node.inputs[0], ops.transpose)
    order = order_of(source)
    if source is None or order is None or node.attrs["before"]:
        return None
    return call_on(node, [source.inputs[0], *node.inputs[1:]], before=order)


@rewrite(ops.transpose, stage="views", needs=[Regroup])
def transpose_after(node: of.Node) -> Any:
    source, order = producer(node.inputs[0], Regroup), order_of(node)
    if source is None or order is None or source.attrs["after"]:
        return None
    return call_on(source, source.inputs, after=order)
