"""Adds the nodes that compute gradients to a graph."""

from __future__ import annotations

from typing import Any

from opforge.autodiff.reverse import backpropagate, between
from opforge.autodiff.rules import checked_when_run
from opforge.core.handlers import constant_value
from opforge.data import operators
from opforge.errors import ValidationError
from opforge.graph.building import constant, name_scope
from opforge.graph.node import Value, ancestors
from opforge.graph.placing import beside
from opforge.support import trees
from opforge.support.messages import brief, plural
from opforge.support.scope import contained


@contained
def gradients(ys: Any, xs: Any, grad_ys: Any = None) -> Any:
    """The gradient of the sum of all `ys` with respect to each of `xs`, in the form of `xs`.

    `grad_ys` gives a weight for each element of each y. Where no y depends on an x, its
    gradient is zeros.
    """
    sinks, sources = _float_values("ys", ys), _float_values("xs", xs)
    if not sinks:
        raise ValidationError("gradients needs at least one y")
    graph = sinks[0].graph
    for value in (*sinks, *sources):
        graph.own_node(value)
    weights = _weights(grad_ys, ys, len(sinks))
    nodes = ancestors([y.node for y in sinks], lambda node: [x.node for x in node.inputs])
    path = between(nodes, sources, sinks)
    with graph, name_scope("gradients"):
        # Rules rely on inferred shapes, and so on the constants that those came from.
        for node in nodes:
            for position in node.binding.value_inputs:
                constant_value(node.inputs[position])
        seeds = [(y, _seed(y, weight)) for y, weight in zip(sinks, weights, strict=True)]
        results = backpropagate(path, seeds, sources)
        # A rule may return an array, if its gradient does not depend on the data.
        values = iter([x if isinstance(x, Value) else constant(x) for x in results])
    return trees.map_leaves(lambda _: next(values), xs)


def _float_values(role: str, tree: Any) -> list[Value]:
    values = trees.leaves(tree)
    for value in values:
        if not isinstance(value, Value):
            raise ValidationError(
                f"{role} must be graph values, not {brief(value)}. Use of.grad outside a graph"
            )
        if value.dtype.kind != "float":
            raise ValidationError(f"{role} must be floats to have gradients, but one is {value!r}")
    return values


def _weights(grad_ys: Any, ys: Any, count: int) -> list[Any]:
    if grad_ys is None or isinstance(ys, Value):
        return [grad_ys] * count
    if not isinstance(grad_ys, list | tuple) or len(grad_ys) != count:
        raise ValidationError(f"grad_ys must be a list of {plural(count, 'item')}, one for each y")
    return list(grad_ys)


def _seed(y: Value, weight: Any) -> Any:
    if weight is None:
        return operators.apply("ones_like", y)
    if not isinstance(weight, Value):
        weight = constant(weight, None if hasattr(weight, "dtype") else y.dtype)
    if weight.dtype is not y.dtype or not weight.shape.is_compatible_with(y.shape):
        raise ValidationError(f"grad_ys has {weight.dtype}{weight.shape} for {y!r}")
    return beside(y, checked_when_run, weight, y, "given")
