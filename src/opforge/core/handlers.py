"""Sends a call to whatever handles the kind of its inputs: a graph, autodiff or a framework."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from opforge.core import eager
from opforge.core.call import Call, Operand, Outcome
from opforge.data import literals
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.libraries import CPU
from opforge.data.shapes import Shape
from opforge.support.caching import remember
from opforge.support.scope import active_scope


class Frontend(ABC):
    """Handles calls on one kind of value."""

    precedence = 0
    """When a call mixes kinds, the frontend with the highest gets it."""

    @abstractmethod
    def claims(self, cls: type) -> bool:
        """Whether instances of `cls` are of this kind. The answer is remembered."""

    @abstractmethod
    def run(self, call: Call) -> Outcome: ...

    @abstractmethod
    def dtype_of(self, value: Any) -> DType: ...

    @abstractmethod
    def shape_of(self, value: Any) -> Shape: ...

    def constant_value(self, value: Any) -> Array | None:
        return None

    def shortcut(self, call: Call) -> Callable[..., Any] | None:
        """A function of the inputs alone that does as `run` would, and gives the one output.

        It serves every call with these attrs, and inputs of these types, dtypes and devices.
        """
        return None


types_with_shortcuts: set[type] = set()
"""A call asks for a `shortcut` only if its first input is of one of these."""

_frontends: list[Frontend] = []
_by_type: dict[type, Frontend | None] = {}


def register_frontend(frontend: Frontend) -> None:
    _frontends.append(frontend)
    _by_type.clear()


def frontend_of(value: object) -> Frontend | None:
    """None for arrays, Tensors and literals."""
    cls = type(value)
    try:
        return _by_type[cls]
    except KeyError:
        return remember(_by_type, cls, next((f for f in _frontends if f.claims(cls)), None))


def run(call: Call) -> Outcome:
    chosen = None
    for value in call.inputs:
        frontend = frontend_of(value)
        if frontend and (chosen is None or frontend.precedence > chosen.precedence):
            chosen = frontend
    if chosen:
        return chosen.run(call)
    scope = active_scope.get()
    return scope.graph.add(call) if scope else eager.run(call)


def dtype_of(value: Any) -> DType:
    """The dtype of anything that an op takes as an input."""
    if frontend := frontend_of(value):
        return frontend.dtype_of(value)
    type_ = Operand.of(value).type
    return type_ if isinstance(type_, DType) else literals.nearest_dtype(type_.kind)


def shape_of(value: Any) -> Shape:
    """The shape of anything that an op takes as an input, as far as it is known."""
    frontend = frontend_of(value)
    return frontend.shape_of(value) if frontend else Shape(Operand.of(value).data.shape)


def constant_value(value: Any) -> Array | None:
    """The data of an op's input as a read-only ndarray, or None if it is not at hand."""
    if frontend := frontend_of(value):
        return frontend.constant_value(value)
    operand = Operand.of(value)
    if operand.device not in (None, CPU):
        return None
    array: Array = CPU.read_only(operand.to_array(dtype_of(value)))
    return array
