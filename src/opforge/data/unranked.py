"""A shape of unknown rank that can say why."""

from __future__ import annotations

from typing import NoReturn

from opforge.data.shapes import Shape, UnknownRankError


class Unranked(Shape):
    """Whatever asks it for its rank is told the `cause`, whose text includes the remedy."""

    __slots__ = ("cause",)

    def __init__(self, cause: object) -> None:
        super().__init__(None)
        self.cause = cause

    def _ranked_dims(self) -> NoReturn:
        raise UnknownRankError(f"a rank is needed, but is unknown. {self.cause}")


def cause_of(shape: object) -> object:
    """Only the shapes of a graph's values know theirs."""
    if isinstance(shape, Unranked):
        return shape.cause
    return "Give the input a shape, in which any size may be None"
