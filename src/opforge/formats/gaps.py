"""Rows of inputs as files store them, with None for the gap that an absent input leaves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from opforge.core.op import Op
from opforge.defs.layout import ABSENT, Layout
from opforge.errors import ValidationError

T = TypeVar("T")


class GapError(ValidationError):
    """A row lacks an input that cannot be absent."""


def gaps_in(row: Sequence[object]) -> tuple[int, ...]:
    return tuple([position for position, item in enumerate(row) if item is None])


def present(row: Sequence[T | None]) -> list[T]:
    return [item for item in row if item is not None]


def layout_of(op: Op, row: Sequence[object], attrs: Mapping[str, Any]) -> Layout:
    """Which args a node's inputs are. Its attrs give the lengths of the lists."""
    row = realigned(op, row, attrs)
    if not (layout := op.op_def.flat_inputs):
        layout = op.op_def.stored_layout(row, attrs)
    return checked(layout, row)


def checked(layout: Layout, row: Sequence[object]) -> Layout:
    """Refuse a gap where the layout has a tensor. Gaps after the last arg mean nothing."""
    if gaps := set(gaps_in(row)):
        start = 0
        for arg, length in zip(layout.args, layout.lengths, strict=True):
            stop = start + (1 if length is None or length == ABSENT else length)
            if length != ABSENT and (gap := [at for at in gaps if start <= at < stop]):
                fault = "is not optional" if length is None else "is a list, which can have no gaps"
                raise GapError(f"its input {min(gap)} is left out, but {arg.name} {fault}")
            start = stop
    layout.require_count(len(row) - len(gaps))
    return layout


def realigned(op: Op, row: Sequence[T | None], attrs: Mapping[str, Any]) -> Sequence[T | None]:
    """The row for a gradient op whose parent may have gained or lost trailing optional inputs.

    Those lie in the middle of the row, which goes on with the parent's outputs.
    """
    if op.parent is None or op.parent.parent:
        return row
    needs = attrs.get(op.op_def.attrs[-1].name)  # it has an item for each of the parent's tensors
    given = [position for position, item in enumerate(row) if item is not None]
    if not isinstance(needs, list | tuple) or len(needs) >= len(given):
        return row
    end = given[len(needs)]
    return [*layout_of(op.parent, row[:end], attrs).with_gaps(present(row[:end])), *row[end:]]
