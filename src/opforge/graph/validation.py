"""Turns a call into a node, or refuses it. No graph changes here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from opforge.binding.binder import Binding
from opforge.core import operands
from opforge.core.call import BoundCall
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.libraries import CPU, Library
from opforge.data.shapes import Shape
from opforge.errors import ValidationError
from opforge.graph.builtins import Const, const_call
from opforge.graph.node import Node, Value
from opforge.graph.placing import requested_device
from opforge.graph.ranks import mark_unknown_ranks
from opforge.support.location import Location

if TYPE_CHECKING:
    from opforge.graph.graph import Graph


def make_node(
    call: BoundCall, given: Sequence[Any], graph: Graph, made_at: Location, device: Library | None
) -> tuple[Node, dict[int, Node]]:
    """The node, and by position a new constant for each input that came as data.

    Without a `device`, it goes where `of.device` says, or else where its inputs are.
    """
    binding, inputs = call.binding, list(given)
    devices: list[Library | None] = []
    data = {}
    for position, value in enumerate(inputs):
        if type(value) is not Value:
            array, home = operands.read(binding, position, value)
            data[position] = home.to_numpy(array) if home else array
            devices.append(home)
        elif value.node.graph is graph:
            devices.append(None if value.dtype.kind == "opaque" else value.node.device)
        else:
            name = binding.inputs.names[position]
            raise ValidationError(f"input {name}, {value!r}, belongs to another graph")
    device = device or requested_device(call.op, binding, call.label)
    device = device or operands.device_of_call(binding, devices)
    constants = {}
    for position, array in data.items():
        place = CPU if position in binding.host_inputs else device
        constants[position] = _constant(array, binding.input_types[position], place, made_at)
        inputs[position] = constants[position].outputs[0]
    node = Node(call.op, binding, tuple(inputs), shapes_of(binding, inputs), device, made_at)
    mark_unknown_ranks(node)
    return node, constants


def shapes_of(
    binding: Binding, inputs: Sequence[Value], data_sizes: tuple[str, ...] = ()
) -> tuple[Shape, ...]:
    known = [inputs[i].constant for i in binding.value_inputs] if binding.value_inputs else ()
    return binding.output_shapes(tuple([x.shape._named for x in inputs]), known, data_sizes)


def name_data_sizes(node: Node) -> None:
    """The `_k` of one node is not that of another, so it takes the node's name."""
    names = tuple([f"{node.name}:size{size}" for size in node.op.op_def.data_sizes])
    for value, shape in zip(node.outputs, shapes_of(node.binding, node.inputs, names), strict=True):
        value.shape = shape
    mark_unknown_ranks(node)


def _constant(array: Array, dtype: DType, device: Library, made_at: Location) -> Node:
    binding = const_call(array, dtype=dtype).bind(()).binding
    return Node(Const, binding, (), binding.output_shapes(()), device, made_at)
