"""What is refused while a compiler traces a function that it could as well call back.

A decomposition or a rule may have been written for real arrays, and `None == 1` raises nothing.
Nor may it do anything that lasts: that would happen once, or stay in a trace that is abandoned.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NoReturn

from opforge.data.shapes import Shape
from opforge.errors import ValidationError
from opforge.plugins import is_standard_module
from opforge.support.codegen import Function

is_tentative = ContextVar("is_tentative", default=False)


def refuses_unknowns() -> bool:
    """To the caller of the function that asks. opforge's own code knows what None means."""
    if not is_tentative.get():
        return False
    return not is_standard_module(sys._getframe(2).f_globals.get("__name__", ""))


def refuse(what: str) -> NoReturn:
    raise ValidationError(f"it reads {what}, which the compiler does not know")


def guarding_effects(function: Function) -> Function:
    """For what is prepared for an op with effects."""

    def guarded(*args: Any) -> Any:
        if is_tentative.get():
            raise ValidationError("it has state or effects, which tracing would freeze")
        return function(*args)

    return guarded


class GuardedShape(Shape):
    """Its rank and its known sizes may be read."""

    __slots__ = ()

    @property
    def dims(self) -> NoReturn:
        refuse(f"the sizes of the shape {self}")

    named_dims = size = dims

    def __getitem__(self, key: Any) -> Any:
        part = Shape(self)[key]
        if isinstance(part, Shape):
            return part if part.is_known else GuardedShape(part)
        return refuse(f"size {key} of the shape {self}") if part is None else part

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: object) -> bool:
        return self.dims == other

    __hash__ = Shape.__hash__
