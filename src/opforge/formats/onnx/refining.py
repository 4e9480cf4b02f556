"""Finds the ranks that a graph lacks only because it computes some sizes from constants.

A Session may be fed any value, so a graph's own inference reads none but those of Const nodes.
An ONNX model takes only its inputs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from opforge.data.arrays import Array
from opforge.formats.onnx.exporting import default_of
from opforge.formats.onnx.folding import Folds
from opforge.formats.onnx.varying import DECLARED
from opforge.graph.graph import Graph
from opforge.graph.node import Node, Value
from opforge.graph.ranks import mark_unknown_ranks

Outputs: TypeAlias = Mapping[str, Value | Node] | None


def refined(nodes: Sequence[Node], outputs: Outputs) -> tuple[Sequence[Node], Outputs]:
    """Both as they are if no rank is unknown, and otherwise their copies in a new graph."""
    if all(value.shape.rank is not None for node in nodes for value in node.outputs):
        return nodes, outputs
    graph, folds = Graph(), Folds(0)
    DECLARED[graph] = DECLARED.get(nodes[0].graph, {})
    known: dict[Value, Array] = {}
    for node in nodes:
        copy = _add_copy(graph, node)
        given = [known.get(value, value.constant) for value in copy.inputs]
        dims = tuple([value.shape.named_dims for value in copy.inputs])
        with copy.blamed():
            shapes = copy.binding.output_shapes(dims, [given[i] for i in copy.binding.value_inputs])
        for value, original, shape in zip(copy.outputs, node.outputs, shapes, strict=True):
            value.shape = original.shape.merge(shape)
        mark_unknown_ranks(copy)
        if default_of(copy) is None and all(x.dtype.kind == "int" for x in copy.outputs):
            known.update(zip(copy.outputs, folds.computed(copy, given) or (), strict=False))

    def twin(item: Value | Node) -> Value | Node:
        return graph.node(item.name) if isinstance(item, Node) else graph.value(item.name)

    return graph.nodes, outputs and {name: twin(item) for name, item in outputs.items()}


def _add_copy(graph: Graph, node: Node) -> Node:
    copy = graph.add_node(
        node.op,
        [graph.value(value.name) for value in node.inputs],
        node.attrs,
        node.name,
        absent=node.binding.inputs.absent,
        control_inputs=[graph.node(earlier.name) for earlier in node.control_inputs],
        label=node.label,
        made_at=node.made_at,
    )
    copy.aliases = node.aliases
    return copy
