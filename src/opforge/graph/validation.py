"""Turns a call into a node, or refuses it. No graph changes here."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opforge.binding.binder import Dims
from opforge.binding.inference import InputType
from opforge.core.call import Call
from opforge.data import arrays
from opforge.data.arrays import Array
from opforge.data.libraries import CPU, Device
from opforge.errors import ValidationError
from opforge.graph.builtins import Const
from opforge.graph.node import Node, Value
from opforge.graph.placing import requested_device
from opforge.support.location import Location

if TYPE_CHECKING:
    from opforge.graph.graph import Graph


def make_node(
    call: Call, graph: Graph, made_at: Location, device: Device | None
) -> tuple[Node, dict[int, Node]]:
    """The node, and by position a new constant for each input that came as data.

    Without a `device`, it goes where `of.device` says, or else where its inputs are.
    """
    inputs = list(call.inputs)
    dims: list[Dims] = []
    types: list[InputType] = []
    devices: list[Device | None] = []
    operands = {}
    for position, value in enumerate(inputs):
        if type(value) is not Value:
            operand = operands[position] = call.operand(position)
            types.append(operand.type)
            devices.append(operand.device)
            dims.append(tuple(operand.data.shape))
        elif value.node.graph is graph:
            types.append(value.dtype)
            devices.append(value.node.device)
            dims.append(value.shape._dims)
        else:
            name = call.input_names()[position]
            raise ValidationError(f"input {name}, {value!r}, belongs to another graph")
    binding = call.bind(types)
    device = device or requested_device(call.op, binding, call.label)
    device = device or call.device(devices, binding)
    constants = {}
    for position, operand in operands.items():
        array = (operand.device or CPU).to_numpy(call.to_array(position, operand, binding))
        place = CPU if position in binding.host_inputs else device
        constants[position] = _constant(array, place, made_at)
        inputs[position] = constants[position].outputs[0]
    known = [inputs[i].constant for i in binding.value_inputs] if binding.value_inputs else ()
    shapes = binding.output_shapes(tuple(dims), known)
    return Node(call.op, binding, tuple(inputs), shapes, device, made_at), constants


def _constant(array: Array, device: Device, made_at: Location) -> Node:
    binding = Const.binder.bind((), (), {"value": array, "dtype": arrays.dtype_of(array)})
    return Node(Const, binding, (), binding.output_shapes(()), device, made_at)
