"""Builds the functions of a file, for the shapes that their callers give them."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from opforge.data.dtypes import DType
from opforge.data.shapes import UNKNOWN, Shape
from opforge.defs.values import Func
from opforge.errors import FormatError, OpForgeError, ValidationError
from opforge.formats.graphdef.builder import Builder, spend
from opforge.formats.graphdef.control_flow import raised_function
from opforge.formats.graphdef.cutting import needed_nodes
from opforge.formats.graphdef.library import BRANCHES, LOOPS, arguments_of
from opforge.formats.graphdef.nodes import Port, StoredNode
from opforge.formats.graphdef.stored import StoredGraph
from opforge.formats.graphdef.survey import Survey
from opforge.formats.missing import missing_ops_error
from opforge.formats.request import BYTES_PER_NODE, Budget, Cut
from opforge.functions.function import Function
from opforge.graph.node import Value
from opforge.support import trees
from opforge.support.location import Location, user_frame
from opforge.support.messages import brief

_Given: TypeAlias = Sequence[tuple[DType, Shape]]
"""The arguments of a call."""


class Bodies:
    """opforge stores the shape of each parameter. TensorFlow may not, so the caller's are used."""

    def __init__(
        self, stored: StoredGraph, survey: Survey, budget: Budget, made_at: Location
    ) -> None:
        self._stored, self._survey, self._budget, self._made_at = stored, survey, budget, made_at
        self._library = stored.library
        self._built: dict[tuple[Any, ...], Function] = {}
        self._open: set[str] = set()

    def resolved(
        self, node: StoredNode, attrs: dict[str, Any], inputs: Sequence[Value]
    ) -> dict[str, Any]:
        """The attrs, with each function that the file has in the place of its name."""
        arguments = arguments_of(node)
        if arguments is None or (self._library.is_ours and attrs.keys() & {"T", "Tin"}):
            return self._for_arguments(node, attrs, None)
        given = [(x.dtype, x.shape) for x in inputs[len(inputs) - len(arguments) :]]
        try:
            return self._for_arguments(node, attrs, given)
        except ValidationError:
            # A branch may be invalid for just those shapes that keep it from running. Only the
            # outermost node tries again, or each level of nesting would multiply the time.
            for looser in () if self._open else _looser(given):
                with suppress(ValidationError):
                    return self._for_arguments(node, attrs, looser)
            raise

    def _for_arguments(
        self, node: StoredNode, attrs: dict[str, Any], given: _Given | None
    ) -> dict[str, Any]:
        if given is not None and node.op in LOOPS and isinstance(attrs.get("body"), Func):
            given = self._invariants(attrs["body"].name, given)
        needed = self._library.needed_by(node)

        def resolve(value: Any) -> Any:
            if not (isinstance(value, Func) and value.name in self._library):
                return value
            return self._function(value.name, given) if value.name in needed else self._try(value)

        attrs = dict(trees.map_leaves(resolve, attrs))
        if node.op in BRANCHES and given is not None and needed:  # a raised one states no types
            results = self._function(needed[0], given).outputs
            attrs.setdefault("Tin", [dtype for dtype, _ in given])
            attrs.setdefault("Tout", [value.dtype for value in results])
        return attrs

    def _invariants(self, body: str, given: _Given) -> _Given:
        """What holds at every step of a loop. Each retry forgets a size, so it ends."""
        while True:
            function = self._function(body, given)
            if len(function.outputs) != len(given):
                return given  # for the op to refuse
            pairs = zip(given, function.outputs, strict=True)
            loosened = [(dtype, shape.either(y.shape)) for (dtype, shape), y in pairs]
            if _key(loosened) == _key(given):
                return given
            given = loosened

    def _try(self, func: Func) -> Func:
        try:
            if func.attrs or func.name in self._open:
                raise FormatError("recursion, and attrs of a function's own, are not supported")
            self._library.reached_from([func.name])
            return self._function(func.name, None)
        except OpForgeError as error:
            message = f"function {brief(func.name)} is loaded as its name alone: {error}"
            warnings.warn(message, stacklevel=user_frame()[1])
            return func

    def _function(self, key: str, given: _Given | None) -> Function:
        parameters = self._parameters(key, given)
        known = key, _key([(cut.dtype, Shape(cut.shape)) for cut in parameters.values()])
        if known not in self._built:
            self._open.add(key)
            try:
                self._built[known] = self._build(key, parameters)
            except OpForgeError as error:
                error.add_note(f"This is in the function {brief(key)}")
                raise
            finally:
                self._open.remove(key)
        return self._built[known]

    def _parameters(self, key: str, given: _Given | None) -> dict[Port, Cut]:
        function, cuts = self._library[key], {}
        if given is None or len(given) != len(function.parameters):
            given = [(function.nodes[x].attr("dtype"), UNKNOWN) for x in function.parameters]
        for name, (dtype, shape) in zip(function.parameters, given, strict=True):
            node = function.nodes[name]
            stated = node.attr("shape") if "shape" in node.attr_names else UNKNOWN
            shape = stated.merge(shape) if stated.is_compatible_with(shape) else stated
            cuts[Port(name, 0)] = Cut(
                node.attr("dtype") if "dtype" in node.attr_names else dtype, shape
            )
        return cuts

    def _build(self, key: str, parameters: dict[Port, Cut]) -> Function:
        function = raised_function(self._stored, self._library[key], self._budget)
        body = self._stored.with_nodes(function.nodes.values())
        roots = [*function.results, *(Port(name, 0) for name in function.effects)]
        nodes = needed_nodes(body, parameters, roots, self._budget).nodes
        if missing := self._survey.missing(nodes):
            raise missing_ops_error(missing)
        ops = {node: op for node in nodes if (op := self._survey.op_of(node))}
        self._budget.spend(BYTES_PER_NODE * (len(ops) + 1), f"function {brief(key)}")
        builder = Builder(body, self._made_at, self.resolved)
        for port, cut in parameters.items():
            builder.add_placeholder(port, cut)
        for node, op in ops.items():
            spend(self._budget, node, op)
            builder.add_node(node, op)
        inputs, outputs = (
            [builder.value(port, f"function {brief(key)}") for port in ports]
            for ports in (parameters, function.results)
        )
        names = set(function.effects)
        effects = [x for x in builder.graph if x.name in names]
        return Function(
            function.name, builder.graph, inputs, outputs, effects, function.gives_tuple
        )


def _looser(given: _Given) -> Iterator[_Given]:
    """Without the sizes, and then without the ranks."""
    yield [(dtype, Shape(shape.dims and [None] * len(shape))) for dtype, shape in given]
    yield [(dtype, UNKNOWN) for dtype, _ in given]


def _key(given: _Given) -> tuple[Any, ...]:
    return tuple([(dtype, shape.named_dims) for dtype, shape in given])
