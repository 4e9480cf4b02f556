"""Runs a Python function on placeholders, to find the graph that it builds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from opforge.binding.functions import name_of
from opforge.core.handlers import dtype_of, is_data, shape_of
from opforge.data.dtypes import DType, as_dtype
from opforge.data.libraries import NO_DEVICE, device_scope
from opforge.data.shapes import Shape
from opforge.errors import ValidationError
from opforge.functions.function import Function
from opforge.graph.building import constant
from opforge.graph.capturing import Trace
from opforge.graph.graph import Graph, Scope
from opforge.graph.node import Node, Value
from opforge.support import trees
from opforge.support.messages import brief
from opforge.support.scope import active_scope, contained


class Spec(NamedTuple):
    dtype: DType
    shape: Shape

    @staticmethod
    def of(value: Any) -> Spec:
        return Spec(dtype_of(value), shape_of(value))

    def __str__(self) -> str:
        return f"{self.dtype}{self.shape}"


def trace(function: Callable[..., Any], *parameters: Any) -> Function:
    """Freeze a Python function that is made of ops. Each parameter is a `(dtype, shape)`.

    It must return a value or a tuple of them, and use no graph value from outside.

    >>> twice = trace(lambda x: x + x, ("float32", [None]))
    >>> twice([1, 2])
    Tensor([2., 4.], dtype=float32)
    """
    traced = Traced(function, [_read_spec(*item) for item in enumerate(parameters)])
    for outer in (*traced.trace.captured.values(), *traced.trace.awaited):
        raise ValidationError(
            f"function {brief(traced.name)} uses {brief(outer)} from outside. Make it a parameter"
        )
    if traced.form is not ... and list(traced.form or ()) != [...] * len(traced.outputs):
        raise ValidationError(
            f"function {brief(traced.name)} must return a value or a flat tuple of values"
        )
    return traced.frozen(gives_tuple=traced.form is not ...)


class Traced:
    """What a function did with its parameters. More of them may be added, until it is frozen."""

    def __init__(
        self, function: Callable[..., Any], specs: Sequence[Spec], name: str | None = None
    ) -> None:
        if not callable(function):
            raise ValidationError(f"expected a function, not {brief(function)}")
        self.name = name or _name_of(function)
        scope = active_scope.get()
        graph = scope.graph.empty_like() if scope else Graph()
        self.trace = graph.trace = Trace(graph)
        self.inputs = [self.trace.parameter(*spec, f"arg{i}") for i, spec in enumerate(specs)]
        self.outputs: list[Value] = []
        self.form: Any = self._run(function)
        """The result, with `...` in the place of each of the `outputs`."""

    def add_output(self, result: Any) -> None:
        with self.trace.graph:
            self.outputs.append(constant(result) if is_data(result) else self.trace.own(result))

    def frozen(
        self, captured: Iterable[Any] = (), passes_them_on: bool = False, gives_tuple: bool = False
    ) -> Function:
        """It takes the `captured` values after its own parameters, whichever of them it uses."""
        graph, further = self.trace.graph, list(map(self.trace.own, captured))
        outputs = self.outputs + further * passes_them_on
        effects = [node for node in graph if node.has_effects]
        return Function(self.name, graph, self.inputs + further, outputs, effects, gives_tuple)

    @contained
    def _run(self, function: Callable[..., Any]) -> Any:
        active_scope.set(Scope(self.trace.graph, outer=active_scope.get()))
        device_scope.set(NO_DEVICE)  # that is for the node which will hold the function
        return self._form_of(function(*self.inputs))

    def _form_of(self, result: Any) -> Any:
        if isinstance(result, Mapping):  # two branches may give their keys in different orders
            return {key: self._form_of(result[key]) for key in sorted(result, key=repr)}
        if isinstance(result, list | tuple) and not _is_literal(result):
            return trees.map_leaves(self._form_of, result, lambda item: item is not result)
        if result is None or isinstance(result, Node):  # what an op with no outputs gives
            return None
        self.add_output(result)
        return ...


def _is_literal(tree: Any) -> bool:
    """`[1, 2]` is one tensor, but `(1, 2)` is two."""
    leaves = trees.leaves(tree) if type(tree) is list else ()
    return bool(leaves) and all(isinstance(leaf, int | float | complex) for leaf in leaves)


def _name_of(function: Callable[..., Any]) -> str:
    name = function.name if isinstance(function, Function) else name_of(function)
    return name if name.isidentifier() else "function"


def _read_spec(position: int, spec: Any) -> Spec:
    try:
        if not (isinstance(spec, tuple | list) and len(spec) == 2):
            raise ValidationError(
                f"give a dtype and a shape, as in ('float32', [None, 8]), not {brief(spec)}"
            )
        return Spec(as_dtype(spec[0]), Shape(spec[1]))
    except ValidationError as error:
        raise ValidationError(f"parameter {position}: {error}") from None
