"""Keeps a user's function from taking an unknown size or value for a real one.

A decomposition or a rule may have been written for real arrays, and `None == 1` raises nothing.
So where a compiler could as well call it back, reading what is unknown is an error.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NoReturn

from opforge.data.shapes import Shape
from opforge.errors import ValidationError
from opforge.plugins import is_standard_module

are_refused = ContextVar("are_refused", default=False)


def is_refused() -> bool:
    """To the caller of the function that asks. opforge's own code knows what None means."""
    caller = sys._getframe(2).f_globals.get("__name__", "")
    return are_refused.get() and not is_standard_module(caller)


def refuse(what: str) -> NoReturn:
    raise ValidationError(f"it reads {what}, which the compiler does not know")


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
