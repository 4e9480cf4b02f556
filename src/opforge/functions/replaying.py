"""Goes through a function's nodes again: on values of any kind, or on their shapes alone."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from opforge.core import handlers
from opforge.core.call import BoundCall
from opforge.core.tape import Tracer
from opforge.data import operators
from opforge.data.shapes import Shape
from opforge.errors import ValidationError
from opforge.graph.building import control_dependencies
from opforge.graph.builtins import Const, Placeholder
from opforge.graph.node import Node, Value


def replay(
    nodes: Iterable[Node],
    values: dict[Value, Any],
    outputs: Sequence[Value],
    effects: Iterable[Node],
) -> list[Any]:
    """`values` has the arguments. In a graph, the results wait for the `effects`."""
    added: dict[Node, Node] = {}

    def counterparts(originals: Iterable[Node]) -> list[Node]:
        return [added[node] for node in originals if node in added]

    for node in nodes:
        if node.op is Const:
            values[node.outputs[0]] = node.attrs["value"]
        elif node.op is not Placeholder:
            call = BoundCall(node.op, node.binding, node.label)
            with control_dependencies(counterparts(node.control_inputs)):
                result = handlers.repeat(call, [values[value] for value in node.inputs])
            results = node.binding.outputs.unpack(result)
            values.update(zip(node.outputs, results, strict=True))
            if made := _node_of(results[0] if results else result):
                added[node] = made
    awaited = counterparts(effects)
    with control_dependencies(awaited):
        # A constant is the function's own, so the caller gets a copy.
        return [
            operators.apply("identity", values[y]) if awaited or y.node.op is Const else values[y]
            for y in outputs
        ]


def infer_shapes(nodes: Iterable[Node], shapes: dict[Value, Shape]) -> None:
    """`shapes` has those of the arguments, and gains the rest."""
    for node in nodes:
        if node.op is not Placeholder:
            dims = tuple([shapes[value].named_dims for value in node.inputs])
            constants = [node.inputs[i].constant for i in node.binding.value_inputs]
            try:
                found = node.binding.output_shapes(dims, constants)
            except ValidationError as error:
                raise ValidationError(str(error.blame(node.op.name, node.name))) from None
            shapes.update(zip(node.outputs, found, strict=True))


def _node_of(result: Any) -> Node | None:
    while type(result) is Tracer:
        result = result.primal
    if type(result) is Value:
        return result.node
    return result if type(result) is Node else None
