"""Replaces a node by the standard ops of its array API kernel, which later passes can fuse."""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import Any

from opforge.binding.matching import sized_axes
from opforge.core import formulas
from opforge.core.handlers import shape_of
from opforge.core.op import Op
from opforge.data.libraries import CPU, NO_DEVICE, device_scope
from opforge.data.tensor import unwrap
from opforge.graph.building import constant, placeholder
from opforge.graph.graph import Graph
from opforge.graph.node import Node
from opforge.graph.validation import shapes_of
from opforge.support.scope import contained


def may_apply(op: Op) -> bool:
    return bool(formulas.kernels_of(op))


class Inliner:
    def function(self, node: Node) -> list[Any] | None:
        kernel = node.op.select(node.binding, CPU, "")
        if kernel not in formulas.kernels_of(node.op) or not _is_fully_checked(node):
            return None
        formula = formulas.Formula(kernel)
        try:
            if not _has_declared_shapes(formula, node):
                return None
            return list(map(unwrap, formula.apply(node.binding, node.inputs)))
        except Exception:  # it runs on ndarrays then, where a real fault shows again
            return None


@contained
def _has_declared_shapes(formula: formulas.Formula, node: Node) -> bool:
    """For any feed. Each unknown size gets a name, so that it can be followed."""
    names, inputs = (f"size {serial}" for serial in itertools.count()), []
    device_scope.set(NO_DEVICE)
    with Graph():
        for position, value in enumerate(node.inputs):
            if position in node.binding.value_inputs:
                inputs.append(constant(value.constant))
            else:
                dims = [next(names) if n is None else n for n in value.shape.named_dims or ()]
                inputs.append(placeholder(value.dtype, dims))
        found = map(shape_of, formula.apply(node.binding, inputs))
    return all(
        declared.rank is None
        or (shape.named_dims == declared.named_dims and None not in (declared.named_dims or ()))
        for shape, declared in zip(found, shapes_of(node.binding, inputs), strict=False)
    )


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
