"""Follows an unknown rank through a graph, so that an error can name the node that lost it."""

from __future__ import annotations

from typing import NamedTuple

from opforge.data.unranked import Unranked
from opforge.graph.builtins import Placeholder
from opforge.graph.node import Node, Value
from opforge.plugins import is_standard
from opforge.support.messages import brief


def mark_unknown_ranks(node: Node) -> None:
    """An output without a rank takes the cause from an input, or else is the cause."""
    for value in node.outputs:
        if value.shape.rank is None:
            inherited = [x.shape for x in node.inputs if isinstance(x.shape, Unranked)]
            value.shape = inherited[0] if inherited else Unranked(_Loss(value))


def standing_in(placeholder: Value, shape: object) -> Value:
    """A placeholder that was given the shape of another value is not to blame for it."""
    if isinstance(shape, Unranked):
        placeholder.shape = shape
    return placeholder


class _Loss(NamedTuple):
    """A value that has no rank, though each input of its node has one."""

    value: Value

    def __str__(self) -> str:
        node, index = self.value.node, self.value.index
        subject = f"{node.op.name} (node {brief(node.name)})"
        if node.op is Placeholder:
            return f"{subject} has none. {_for_placeholder(self.value)}"
        for function in node.binding.functions:
            if len(function.outputs) == len(node.outputs):
                shape = function.outputs[index].shape
                if isinstance(shape, Unranked) and not _is_parameter(shape.cause):
                    return f"In {function} of {subject}: {shape.cause}"
        return f"{subject} lost it. {_for_op(node)}"


def _is_parameter(cause: object) -> bool:
    return isinstance(cause, _Loss) and cause.value.node.op is Placeholder


def _for_placeholder(value: Value) -> str:
    if value.graph.trace:
        return "Give that parameter a shape, in which any size may be None"
    name, dtype = value.node.aliases[0][0] if value.node.aliases else value.node.name, value.dtype
    return (
        "Give it a shape, in which any size may be None. For a file, that is "
        f"inputs={{{brief(name)}: ('{dtype}', [None, ...])}} (--input 'NAME={dtype}[?, ...]')"
    )


def _for_op(node: Node) -> str:
    if is_standard(node.op.origin):
        return (
            "State the shape of its result with of.ops.ensure_shape. "
            "In a file, give the inputs more of their sizes, or cut the graph there"
        )
    return (
        f"Give its declaration at {node.op.origin} a shape pattern or a shape function. "
        "If an output has an input's shape, write T[...] in place of T on both"
    )
