"""The road of every call: choose a handler by the inputs, bind, and have the handler prepare.

What a handler prepares serves every later call whose inputs have the same keys.
"""

from __future__ import annotations

import functools
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from opforge.binding.binder import Dims
from opforge.binding.inference import InputType
from opforge.core import kinds, operands, tentative
from opforge.core.call import BoundCall, Call
from opforge.core.operands import Operand
from opforge.core.tentative import GuardedShape
from opforge.data import operators
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.libraries import CPU, NUMPY, Library
from opforge.data.shapes import Shape
from opforge.defs.layout import Layout
from opforge.dispatch.selection import Demand
from opforge.errors import OpForgeError, ValidationError
from opforge.support.caching import ByType, remember
from opforge.support.scope import active_scope, active_trace

Prepared: TypeAlias = Callable[..., Any]
"""Takes an op's inputs, with a list for a list arg, and then its numbers. It gives the result."""
Blank: TypeAlias = Callable[[int], Any]
"""It makes a tensor like some value, with meaningless data and the shape from `outlined`."""
KeyFunction: TypeAlias = Callable[[Any], Hashable]

NO_KEY = TypeError, ValueError, RecursionError
"""What is raised where a value has no key."""


class Handler(ABC):
    """Takes the calls on one kind of value: data, a graph's values, a tape's or a framework's."""

    precedence: int
    """When a call mixes kinds, the handler with the highest gets it."""

    def bind(self, call: Call) -> BoundCall:
        types: list[InputType] = []
        try:
            for value in call.inputs:
                types.append(self.type_of(value))
        except ValidationError as error:
            layout = Layout(call.op.op_def.inputs, call.lengths)
            if str(layout.slots[len(types)][1].type) in ("resource", "variant"):
                error = ValidationError(f"{error}. Wrap an object in of.Handle(...)")
            raise operands.about(layout, len(types), error) from None
        return call.bind(types)

    def type_of(self, value: Any) -> InputType:
        """Of any input of a call that it takes: one of its own values, or data."""
        return self.dtype_of(value) if handler_of(value) is self else Operand.of(value).type

    @abstractmethod
    def prepare(self, call: BoundCall, inputs: Sequence[Any]) -> Prepared:
        """A function that makes the call, on these inputs or on any with the same keys."""

    def foresee(self, call: BoundCall, inputs: Sequence[Any]) -> tuple[Demand, str]:
        """What the call would ask of a kernel, and a clause on how that would be run."""
        return Demand(NUMPY, CPU.name, call.label), ""

    def key_function(self, cls: type) -> KeyFunction:
        """It gives all about a value of this class that `bind` and `prepare` rely on."""
        return lambda value: (cls, self.dtype_of(value))

    @abstractmethod
    def dtype_of(self, value: Any) -> DType: ...

    @abstractmethod
    def dims_of(self, value: Any) -> Dims: ...

    def shape_of(self, value: Any) -> Shape:
        return Shape(self.dims_of(value))

    def constant_value(self, value: Any) -> Array | None:
        return None

    def truth(self, flag: Any) -> bool | None:
        """Of a bool scalar, if Python may branch on it."""
        known = self.constant_value(flag)
        return None if known is None else bool(known)

    @abstractmethod
    def blank(self, value: Any) -> Blank:
        """It keeps no data alive."""

    def zeros_like(self, value: Any) -> Any:
        return operators.apply("zeros_like", value)

    def placement_of(self, value: Any) -> Library | None:
        """Where the calls of a value's gradient are to be placed, if calls on it are placed."""
        return None

    def checked_gradient(self, gradient: Any, value: Any, name: str) -> Any:
        """`gradient`, which is to have the shape of `value` once both shapes are known."""
        return gradient


@functools.cache
def load(kind: str) -> Handler:
    handler: Handler = importlib.import_module(kind).HANDLER
    return handler


HANDLERS: ByType[Handler] = ByType(lambda cls: load(kinds.kind_of(cls)))
KEYS: ByType[KeyFunction] = ByType(lambda cls: HANDLERS[cls].key_function(cls))


def handler_of(value: object) -> Handler:
    return HANDLERS[type(value)]


def is_data(value: object) -> bool:
    return HANDLERS[type(value)] is HANDLERS[float]


def key_of(value: object) -> Hashable:
    return KEYS[type(value)](value)


def choose(inputs: Sequence[Any]) -> Handler:
    chosen = for_data = HANDLERS[float]
    for value in inputs:
        if (handler := HANDLERS[type(value)]).precedence > chosen.precedence:
            chosen = handler
    if (scope := active_scope.get()) is None:
        return chosen
    trace = scope.graph.trace
    is_for_graph = chosen is for_data or (trace and trace.takes(chosen, inputs))
    return load(kinds.GRAPH) if is_for_graph else chosen


def prepare(call: Call, key: Hashable = None, handler: Handler | None = None) -> Prepared:
    """With a `key`, it is kept until the op gets another kernel.

    Not while a function is traced: no key tells which of its values come from outside.
    """
    table, handler = call.op.kernel_table, handler or choose(call.inputs)
    bound = handler.bind(call)
    prepared = handler.prepare(bound, call.inputs)
    if bound.has_effects:
        prepared = tentative.guarding_effects(prepared)
    if key is not None and bound.binding.is_shared and call.name is None and not active_trace():
        remember(table.prepared, key, prepared)
    return prepared


def run(call: Call, handler: Handler | None = None) -> list[Any]:
    """The outputs of a call, in one flat row."""
    handler = handler or choose(call.inputs)
    bound = handler.bind(call)
    inputs, outputs = bound.binding.inputs, bound.binding.outputs
    prepared = handler.prepare(bound, call.inputs)
    return outputs.unpack(prepared(*inputs.group(call.inputs), *bound.binding.numbers))


def repeat(call: BoundCall, inputs: Sequence[Any]) -> Any:
    """The result of the same call on other inputs, which may be of any kind."""
    op, binding, label, _, name = call
    key: Any = binding.family, label, name, (scope := active_scope.get()) and not scope.graph.trace
    try:
        key += tuple([KEYS[type(value)](value) for value in inputs])
        prepared = op.kernel_table.prepared.get(key)
    except NO_KEY:
        key = prepared = None
    try:
        if prepared is None:
            again = Call(op, inputs, binding.inputs.lengths, binding.attrs, name, label)
            prepared = prepare(again, key if binding.is_shared else None)
        return prepared(*binding.inputs.group(inputs), *binding.numbers)
    except OpForgeError as error:
        error.blame_unless_blamed(op.name)
        raise


def filled(derivatives: Sequence[Any], values: Sequence[Any], wanted: Any = None) -> list[Any]:
    """With zeros like its value in the place of each None, or of each that is `wanted`."""
    found = list(derivatives)
    for position, derivative in enumerate(found):
        if derivative is None and (wanted is None or wanted[position]):
            value = values[position]  # a Handle has no zero, and stands for its own derivative
            is_handle = dtype_of(value).kind == "opaque"
            found[position] = value if is_handle else handler_of(value).zeros_like(value)
    return found


def outlined(sizes: Sequence[Any], change: int) -> tuple[Any, ...]:
    """With a `change` of 1, the shape gains a last axis of size 0. With -1, it loses that again.

    Such an *outline* holds no data, but carries a shape through any graph or compiler.
    """
    return (*sizes, 0) if change > 0 else tuple(sizes[:-1] if change else sizes)


def dtype_of(value: Any) -> DType:
    """The dtype of anything that an op takes as an input."""
    return HANDLERS[type(value)].dtype_of(value)


def shape_of(value: Any) -> Shape:
    """The shape of anything that an op takes as an input, as far as it is known."""
    shape = handler_of(value).shape_of(value)
    return GuardedShape(shape) if not shape.is_known and tentative.refuses_unknowns() else shape


def constant_value(value: Any) -> Array | None:
    """An input's data as a read-only ndarray, or None where it is unknown, as for a placeholder."""
    array = handler_of(value).constant_value(value)
    if array is None and tentative.refuses_unknowns():
        tentative.refuse("the value of a tensor")
    return array
