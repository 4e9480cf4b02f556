"""How the tensors of a call line up with the args of its op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from opforge.defs.arg_def import ArgDef
from opforge.errors import ValidationError
from opforge.support.caching import cached_property
from opforge.support.messages import plural

ABSENT = -1
Lengths: TypeAlias = tuple[int | None, ...]
"""For each arg, how many tensors its list holds. None if it is no list, or ABSENT if left out."""


class Layout:
    """An op's inputs or outputs come in three forms, and this translates between them.

    A flat row has an item for each tensor, and so none for an absent arg. Groups have one for each
    arg: a list for a list arg, and None for an absent one. A result is what a function returns:
    None, the one group, or a tuple of several.
    """

    def __init__(self, args: tuple[ArgDef, ...], lengths: Lengths) -> None:
        self.args, self.lengths = args, lengths
        self.count = sum([1 if length is None else max(length, 0) for length in lengths])
        self.is_flat = lengths.count(None) == len(lengths)
        """Whether each arg is one tensor."""
        self.is_single = lengths == (None,)

    def first(self, count: int) -> Layout:
        """That of the first few args."""
        return self if count == len(self.args) else Layout(self.args[:count], self.lengths[:count])

    def group(self, flat: Sequence[Any], absent: Any = None) -> list[Any]:
        if self.is_flat:
            return list(flat)
        grouped: list[Any] = []
        start = 0
        for length in self.lengths:
            if length == ABSENT:
                grouped.append(absent)
                continue
            grouped.append(flat[start] if length is None else list(flat[start : start + length]))
            start += 1 if length is None else length
        return grouped

    def spread(self, groups: Sequence[Any]) -> list[Any]:
        if self.is_flat:
            return list(groups)
        flat = []
        for group, length in zip(groups, self.lengths, strict=True):
            if length is None:
                flat.append(group)
            elif length != ABSENT:
                flat.extend(group)
        return flat

    def with_gaps(self, flat: Sequence[Any]) -> list[Any]:
        """The row as files store it, with one None in the place of each absent arg."""
        groups = zip(self.group(flat), self.lengths, strict=True)
        return [x for group, n in groups for x in ([group] if n in (None, ABSENT) else group)]

    def pack(self, flat: Sequence[Any]) -> Any:
        if self.is_single:
            return flat[0]
        groups = self.group(flat)
        return groups[0] if len(groups) == 1 else tuple(groups) or None

    def unpack(self, result: Any) -> list[Any]:
        if self.is_single:
            return [result]
        return self.spread([result] if len(self.args) == 1 else result) if self.args else []

    def require_count(self, count: int) -> None:
        if count != self.count:
            raise ValidationError(f"it has {plural(count, 'input')}, but needs {self.count}")

    @cached_property
    def absent(self) -> list[str]:
        """The names of the args that are left out."""
        return [arg.name for arg, n in zip(self.args, self.lengths, strict=True) if n == ABSENT]

    @cached_property
    def slots(self) -> list[tuple[str, ArgDef]]:
        """For each tensor, its name in messages (`x`, `values[2]`) and its arg."""
        return [
            (arg.name if length is None else f"{arg.name}[{index}]", arg)
            for arg, length in zip(self.args, self.lengths, strict=True)
            for index in range(1 if length is None else length)
        ]

    @cached_property
    def names(self) -> list[str]:
        return [name for name, _ in self.slots]

    @cached_property
    def batched_count(self) -> int:
        """How many of the tensors have `...` in their patterns."""
        return sum(arg.has_batch for _, arg in self.slots)
