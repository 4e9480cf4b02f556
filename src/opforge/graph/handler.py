"""The handler of a graph's values: it adds a node for each call."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from opforge.binding.binder import Dims
from opforge.binding.inference import InputType
from opforge.core import results
from opforge.core.call import BoundCall
from opforge.core.handlers import Blank, Handler, KeyFunction, Prepared, dtype_of, is_data, shape_of
from opforge.core.operands import Operand, device_of_call
from opforge.data import operators
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.libraries import NUMPY, Library
from opforge.data.shapes import Shape
from opforge.dispatch.selection import Demand
from opforge.graph.building import name_scope
from opforge.graph.node import Value
from opforge.graph.placing import requested_device
from opforge.support.scope import active_scope, active_trace


class _GraphHandler(Handler):
    precedence = 2

    def type_of(self, value: Any) -> InputType:
        """A function that is being traced may capture a value of any kind."""
        return dtype_of(value) if active_trace() and not is_data(value) else super().type_of(value)

    def prepare(self, call: BoundCall, inputs: Sequence[Any]) -> Prepared:
        package = results.packager(call.binding)
        # The graph comes from the inputs if it can, since a new thread does not inherit the scope.
        first = next((i for i, value in enumerate(inputs) if type(value) is Value), None)

        def add(*args: Any) -> Any:
            made, inputs = call.given(args)
            if trace := active_trace():
                graph, inputs = trace.graph, trace.inputs(inputs, call.binding.value_inputs)
            else:
                graph = active_scope.get().graph if first is None else inputs[first].node.graph
            node, outputs = graph.add_bound(made, inputs)
            return package(outputs) if call.binding.outputs.args else node

        return add

    def foresee(self, call: BoundCall, inputs: Sequence[Any]) -> tuple[Demand, str]:
        homes = [x.node.device if type(x) is Value else Operand.of(x).device for x in inputs]
        device = requested_device(call.op, call.binding, call.label)
        return Demand(NUMPY, (device or device_of_call(call.binding, homes)).name, call.label), ""

    def key_function(self, cls: type) -> KeyFunction:
        return operator.attrgetter("__class__", "dtype")

    def dtype_of(self, value: Value) -> DType:
        return value.dtype

    def dims_of(self, value: Value) -> Dims:
        return value.shape.named_dims

    def shape_of(self, value: Value) -> Shape:
        return value.shape  # if it has no rank, it knows why

    def constant_value(self, value: Value) -> Array | None:
        scope = active_scope.get()
        is_building = scope and (scope.graph is value.graph or scope.graph.trace)
        if value.constant is not None and is_building:
            value.node.is_pinned = True
        return value.constant

    def blank(self, value: Value) -> Blank:
        return lambda change: operators.apply("blank", value, change) if change else value

    def placement_of(self, value: Value) -> Library:
        return value.node.device

    def checked_gradient(self, gradient: Value, value: Any, name: str) -> Any:
        """Where the sizes are not known yet, the graph compares them once they are."""
        if gradient.shape.is_known and shape_of(value).is_known:
            return gradient
        with name_scope(f"{name}_gradient_shape"):
            return operators.apply("shaped_like", gradient, value)


HANDLER = _GraphHandler()
