"""Replaces a node by the standard ops of its array API kernel, which later passes can fuse."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from opforge.binding.matching import sized_axes
from opforge.core import formulas
from opforge.core.op import Op
from opforge.data.libraries import CPU
from opforge.data.tensor import unwrap
from opforge.graph.node import Node


def may_apply(op: Op) -> bool:
    return bool(formulas.kernels_of(op))


class Inliner:
    def function(self, node: Node) -> list[Any] | None:
        kernel = node.op.select(node.binding, CPU, "")
        if kernel not in formulas.kernels_of(node.op) or not _is_fully_checked(node):
            return None
        try:
            outputs = formulas.Formula(kernel).apply(node.binding, node.inputs)
        except Exception:  # it runs on ndarrays then, where a real fault shows again
            return None
        values = list(map(unwrap, outputs))
        pairs = zip(values, node.outputs, strict=False)
        return values if all(old.shape.is_compatible_with(x.shape) for x, old in pairs) else None


def _is_fully_checked(node: Node) -> bool:
    """Whether no feed could break the op's declaration, which its parts would not notice."""
    if all(value.shape.is_known for value in node.inputs):
        return True
    if node.binding.has_shape_rules or any(value.shape.rank is None for value in node.inputs):
        return False
    sizes = defaultdict(list)
    for (_, arg), value in zip(node.binding.inputs.slots, node.inputs, strict=True):
        for dim, axis in sized_axes(arg.pattern):
            sizes[dim].append(value.shape.named_dims[axis])  # type: ignore[index]
    for dim, found in sizes.items():
        is_free = isinstance(dim, str) and dim not in node.attrs
        is_one_name = is_free and (len(found) == 1 or (len(set(found)) == 1 and None not in found))
        if not (is_one_name or (not isinstance(dim, tuple) and all(type(x) is int for x in found))):
            return False
    return True
