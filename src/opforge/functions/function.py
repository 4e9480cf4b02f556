"""Function: a frozen graph that can be called."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from opforge.core import handlers, kinds
from opforge.core.operands import Operand
from opforge.core.reverse import beside
from opforge.data import operators
from opforge.data.dtypes import DTypeLike, as_dtype
from opforge.data.libraries import CPU
from opforge.data.shapes import Shape, ShapeLike
from opforge.data.tensor import Tensor, wrap_any
from opforge.defs.values import Func
from opforge.errors import ValidationError
from opforge.functions.parameters import Parameters
from opforge.functions.replaying import infer_shapes, replay
from opforge.graph.builtins import Const, Placeholder
from opforge.graph.graph import Graph
from opforge.graph.node import Node, Value, needed_by
from opforge.plugins import is_standard
from opforge.support.messages import brief
from opforge.support.scope import active_scope

if TYPE_CHECKING:
    from opforge.session.bodies import Body

MAX_DEPTH = 32
"""How deeply functions may hold one another. Each level takes a part of Python's stack."""


class Function(Func):
    """A frozen function made of ops, from `of.trace`. Call it as you would an op.

    It is also a value for a `func` attr, whose kernel can then call it on arrays.
    """

    __setattr__, __eq__, __ne__ = object.__setattr__, object.__eq__, object.__ne__
    __hash__ = object.__hash__
    is_traced = True

    def __init__(
        self,
        name: str,
        graph: Graph,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        effects: Iterable[Node] = (),
        gives_tuple: bool = False,
    ) -> None:
        """From parts of a graph, which this freezes. One output is bare unless `gives_tuple`."""
        super().__init__(name)
        self.graph = graph
        """Its nodes, to which no more can be added."""
        self.inputs = tuple(inputs)
        """A placeholder for each parameter."""
        self.outputs = tuple(outputs)
        """The value of each result."""
        self.effects = tuple(effects)
        """The nodes that run although no result needs them."""
        self.gives_tuple = gives_tuple or len(outputs) != 1
        self.nodes = needed_by([*(value.node for value in outputs), *self.effects])
        """Those that a call runs, in order."""
        inner = {function for node in self.nodes for function in node.binding.functions}
        self.depth: int = 1 + max((function.depth for function in inner), default=0)
        self.nbytes = sum(map(_constant_bytes, self.nodes)) + sum(f.nbytes for f in inner)
        self._parameters = Parameters(str(self), self.inputs)
        self._validate()
        graph.freeze()

    @cached_property
    def is_stateful(self) -> bool:
        """Whether it runs a stateful op, or one that is there only for its effect."""
        return any(node.has_effects for node in self.nodes)

    @cached_property
    def is_pure(self) -> bool:
        """Only the standard ops are known to have no effects. A user's may print unannounced."""
        return not self.is_stateful and all(
            is_standard(node.op.origin) and all(f.is_pure for f in node.binding.functions)
            for node in self.nodes
        )

    def __call__(self, *args: Any) -> Any:
        """Its result. In a graph, this adds one node."""
        if active_scope.get() is None and self._parameters.have_fitted(args):
            results = self._body.run(args)
        elif (handler := handlers.choose(args)) is handlers.load(kinds.GRAPH):
            results = operators.apply("call", self, self._parameters.read(args))
        elif handler is handlers.load(kinds.DATA) and all(map(_is_on_host, args)):
            results = self._run(args)
        else:  # a tape, a framework or a device follows each op
            return self.inline(*args)
        return tuple(results) if self.gives_tuple else results[0]

    def inline(self, *args: Any) -> Any:
        """Call each of its ops in turn. In a graph, this adds a node for each."""
        values = dict(zip(self.inputs, self._parameters.read(args), strict=True))
        results = beside(None, replay, self.nodes, values, self.outputs, self.effects)
        return tuple(results) if self.gives_tuple else results[0]

    def output_shapes(
        self, dtypes: Sequence[DTypeLike], shapes: Sequence[ShapeLike], *, infer: bool = False
    ) -> list[Shape]:
        """For a shape function. It raises unless arguments of these dtypes and shapes fit.

        With `infer`, the arguments' sizes are followed through every node, which takes longer.
        """
        given = list(map(Shape, shapes))
        sizes = self._parameters.match(list(map(as_dtype, dtypes)), given)
        found = [sizes.translate(value.shape) for value in self.outputs]
        if not infer or all(shape.is_known for shape in found):
            return found
        known = {x: x.shape.merge(sizes.adopt(s)) for x, s in zip(self.inputs, given, strict=True)}
        infer_shapes(self.nodes, known)
        return [
            x.merge(sizes.translate(known[y])) for x, y in zip(found, self.outputs, strict=True)
        ]

    @cached_property
    def _body(self) -> Body:
        from opforge.session.bodies import Body  # the optimiser is not imported until it is needed

        return Body(self.graph, self.inputs, self.outputs, self.effects)

    def _run(self, args: Sequence[Any]) -> list[Any]:
        results = self._body.run(self._parameters.arrays(args))
        has_arrays = any(Operand.of(arg).device for arg in args)
        are_tensors = any(isinstance(arg, Tensor) for arg in args)
        return wrap_any(results) if are_tensors or not has_arrays else results

    def _validate(self) -> None:
        if self.depth > MAX_DEPTH:
            raise ValidationError(f"functions are nested more than {MAX_DEPTH} deep")
        parameters = set(self.inputs)
        for node in self.nodes:
            if node.op is Placeholder and node.outputs[0] not in parameters:
                raise ValidationError(
                    f"{self} has the placeholder {node.name!r}, which nothing could feed. "
                    "Make it a parameter"
                )
            if any(node.inputs[i] in parameters for i in node.binding.ref_inputs):
                raise ValidationError(
                    f"{self} gives an argument to a Ref input of {node.op.name}, "
                    "but a function may not change its arguments"
                )

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.graph, self.inputs, self.outputs, self.effects, self.gives_tuple
        return Function, (self.name, *parts)

    def __str__(self) -> str:
        return f"function {brief(self.name)}"

    def __repr__(self) -> str:
        results = f"({_describe(self.outputs)})" if self.gives_tuple else _describe(self.outputs)
        return f"<Function {self.name}({_describe(self.inputs)}) -> {results}>"


def functions_in(nodes: Iterable[Node]) -> list[Function]:
    """Each that the nodes hold, or that those hold in turn."""
    found: dict[Function, None] = {}
    pending = list(nodes)
    for node in pending:
        for function in node.binding.functions:
            if function not in found:
                found[function] = None
                pending += function.nodes
    return list(found)


def _describe(values: Iterable[Value]) -> str:
    return ", ".join(f"{value.dtype}{value.shape}" for value in values)


def _constant_bytes(node: Node) -> float:
    if node.op is not Const:
        return 0
    return math.inf if (array := node.outputs[0].constant) is None else array.nbytes


def _is_on_host(data: Any) -> bool:
    return Operand.of(data).device in (None, CPU)
