"""Constant folding: a node whose inputs are constants runs once, while the plan is made."""

from __future__ import annotations

from collections.abc import Iterable

from opforge.data.arrays import Array
from opforge.errors import OpForgeError
from opforge.graph.builtins import Const
from opforge.graph.node import Node

SMALL_BYTES = 1 << 20
"""A result may be this large, or as large as its inputs together."""
SPARE_BYTES = 64 << 20
"""All results together may be this much larger than twice the constants that there were."""


class Folder:
    def __init__(self, nodes: Iterable[Node]) -> None:
        constants = (node.outputs[0].constant for node in nodes if node.op is Const)
        given = sum(array.nbytes for array in constants if array is not None)
        self._allowance: float = SPARE_BYTES + 2 * given

    def function(self, node: Node) -> list[Array] | None:
        if node.binding.functions:  # a loop might never end
            return None
        inputs = []
        for value in node.inputs:
            if (array := value.constant) is None:
                return None
            inputs.append(array)
        size = _output_bytes(node)
        if size > min(self._allowance, max(SMALL_BYTES, sum(x.nbytes for x in inputs))):
            return None
        self._allowance -= size
        try:
            return node.op.launcher(node.binding, node.device, node.label).run(inputs, "anything")
        except OpForgeError:  # it fails again when its turn comes, after what it waits for
            return None


def _output_bytes(node: Node) -> float:
    """Infinite where the shapes do not tell."""
    total = 0.0
    for value in node.outputs:
        if value.shape.size is None or value.dtype.kind in ("string", "opaque"):
            return float("inf")
        total += value.shape.size * value.dtype.numpy.itemsize
    return total
