"""The graph of a function while it is traced, and what it takes from outside."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from opforge.core import tape
from opforge.core.call import Call
from opforge.core.handlers import Handler, dtype_of, is_data, shape_of
from opforge.core.tape import Tracer, next_level
from opforge.data.dtypes import DType
from opforge.data.shapes import Shape
from opforge.errors import ValidationError
from opforge.graph.builtins import Placeholder
from opforge.graph.node import Node, Value
from opforge.graph.ranks import standing_in

if TYPE_CHECKING:
    from opforge.graph.graph import Graph


class Trace:
    """Every call that is made in its graph's scope becomes a node there, whatever its inputs.

    A value from outside is *captured*: a further parameter stands for it.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self._level = graph, next_level()
        self.captured: dict[int, Any] = {}
        """The values from outside, by identity."""
        self.awaited: dict[Node, None] = {}
        """The control dependencies from outside."""
        self._stand_ins: dict[int, Value] = {}

    def takes(self, chosen: Handler, inputs: Sequence[Any]) -> bool:
        """Wrappers keep their calls, and so does a tape that was begun inside the function."""
        return chosen.precedence <= tape.HANDLER.precedence and not any(
            type(x) is Tracer and x.tape.level > self._level for x in inputs
        )

    def parameter(self, dtype: DType, shape: Shape, name: str | None = None) -> Value:
        attrs = {"dtype": dtype, "shape": () if dtype.kind == "opaque" else shape}
        call = Call(Placeholder, (), (), attrs, name).bind(())
        return standing_in(self.graph.add_source(call).outputs[0], attrs["shape"])

    def inputs(self, given: Sequence[Any], deciding_shapes: Collection[int]) -> list[Any]:
        """An axis or a size that is a constant outside stays one, so that shapes are inferred."""
        inputs = list(given)
        for position in deciding_shapes:
            value = inputs[position]
            if self._is_outer(value) and type(value) is Value and value.constant is not None:
                inputs[position], value.node.is_pinned = value.constant, True
        return list(map(self.own, inputs))

    def own(self, value: Any) -> Any:
        """What stands for the value inside the function."""
        if not self._is_outer(value):
            return value
        if id(value) not in self.captured:
            if type(value) not in (Value, Tracer):
                raise ValidationError(
                    f"a {type(value).__name__} from outside is used in a function that is being "
                    "traced. Pass it as an argument: an operand of of.cond, or a loop value"
                )
            self._stand_ins[id(value)] = self.parameter(dtype_of(value), shape_of(value))
            self.captured[id(value)] = value
        return self._stand_ins[id(value)]

    def without_outer(self, dependencies: Sequence[Any]) -> list[Any]:
        """The node that will hold the function waits for those from outside."""
        inner = []
        for item in dependencies:
            if isinstance(item, Node | Value) and item.graph is not self.graph:
                self.awaited[item.graph.own_node(item)] = None
            else:
                inner.append(item)
        return inner

    def _is_outer(self, value: Any) -> bool:
        return value.node.graph is not self.graph if type(value) is Value else not is_data(value)
