"""Adds the nodes that compute gradients to a graph."""

from __future__ import annotations

import itertools
from typing import Any

from opforge.core.call import BoundCall
from opforge.core.handlers import constant_value
from opforge.core.reverse import Step, backpropagate, beside, gradient_in
from opforge.data import operators
from opforge.errors import ValidationError
from opforge.graph.building import constant, name_scope
from opforge.graph.handler import HANDLER
from opforge.graph.node import Node, Value, ancestors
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
        if graph.trace and value.graph is not graph:  # what else it captures may depend on that
            raise ValidationError(
                f"{value!r} is from outside the function that is being traced. "
                "Pass it as an argument: an operand of of.cond, or a loop value"
            )
        graph.own_node(value)
    weights = _weights(grad_ys, ys, len(sinks))
    nodes = ancestors([y.node for y in sinks], lambda node: [x.node for x in node.inputs])
    steps = _between(nodes, sources, sinks)
    with graph, name_scope("gradients"):
        # Rules rely on inferred shapes, and so on the constants that those came from.
        for node in nodes:
            for position in node.binding.value_inputs:
                constant_value(node.inputs[position])
        seeds = [(y, _seed(y, weight)) for y, weight in zip(sinks, weights, strict=True)]
        totals = backpropagate(steps, seeds, sources)
        results = [gradient_in(totals, source, source) for source in sources]
        # A rule may return an array, if its gradient does not depend on the data.
        values = iter([x if isinstance(x, Value) else constant(x) for x in results])
    return trees.map_leaves(lambda _: next(values), xs)


def _between(nodes: list[Node], sources: list[Value], sinks: list[Value]) -> list[Step]:
    """The steps that a gradient passes through. One that has none raises before a node is added."""
    varying, steps = set(sources), []
    for node in nodes:
        flows = zip(node.inputs, node.binding.differentiable_inputs, strict=True)
        needs = [flow and value in varying for value, flow in flows]
        if any(needs):
            if node.binding.has_handles:
                node.op.derivative.require_no_handles(node.binding)
            varying.update(itertools.compress(node.outputs, node.binding.differentiable_outputs))
            call = BoundCall(node.op, node.binding)
            steps.append(Step(call, node.inputs, node.outputs, needs, node.inputs, node.outputs))
    reached = varying.intersection(sinks)
    for step in reversed(steps):
        if not reached.isdisjoint(step.outputs):
            step.call.op.derivative.require(step.call.binding)
            reached.update(itertools.compress(step.inputs, step.needs))
    return steps


def _float_values(role: str, tree: Any) -> list[Value]:
    values = trees.leaves(tree)
    for value in values:
        if not isinstance(value, Value):
            raise ValidationError(
                f"{role} must be graph values, not {brief(value)}. Use of.grad outside a graph"
            )
        if value.dtype.kind not in ("float", "complex"):
            raise ValidationError(f"{role} must be floats to have gradients, but one is {value!r}")
    return values


def _weights(grad_ys: Any, ys: Any, count: int) -> list[Any]:
    if grad_ys is None or isinstance(ys, Value):
        return [grad_ys] * count
    if not isinstance(grad_ys, list | tuple) or len(grad_ys) != count:
        raise ValidationError(f"grad_ys must be a list of {plural(count, 'item')}, one for each y")
    return list(grad_ys)


def _seed(y: Value, weight: Any) -> Any:
    if weight is None and y.dtype.kind == "complex":
        raise ValidationError(f"ys must be floats unless grad_ys is given, but one is {y!r}")
    if weight is None:
        return operators.apply("ones_like", y)
    if not isinstance(weight, Value):
        weight = constant(weight, None if hasattr(weight, "dtype") else y.dtype)
    if weight.dtype is not y.dtype or not weight.shape.is_compatible_with(y.shape):
        raise ValidationError(f"grad_ys has {weight.dtype}{weight.shape} for {y!r}")
    return beside(y, HANDLER.checked_gradient, weight, y, "given")
