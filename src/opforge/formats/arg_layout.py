"""Guesses how the flat inputs or outputs of an unknown op's nodes divide into args."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from opforge.data.dtypes import DType

MOST_ARGS = 64
_MOST_DEAD_ENDS = 200
_COUNTS_OUTPUTS = re.compile(r"N|num|num_(out|output|partition|split)s?")

Types: TypeAlias = Sequence[DType | None]
"""None stands for a type that the file does not show."""
Rows: TypeAlias = Sequence[Types]
"""A row for each node of the op."""
Attrs: TypeAlias = Mapping[str, Sequence[Any]]
"""For each attr its value in each node."""
Gaps: TypeAlias = Sequence[Collection[int]]
"""For each row, the positions that stand for absent inputs."""


class Arg(NamedTuple):
    spans: Sequence[slice]
    """Which of each node's tensors it holds."""
    length_attr: str | None = None
    """For a list, an int or a list of types."""
    is_optional: bool = False

    def column(self, rows: Rows) -> Rows:
        return [row[span] for row, span in zip(rows, self.spans, strict=True)]


def fits(declared: Sequence[object], types: Types) -> bool:
    return all(seen is None or seen is dtype for dtype, seen in zip(declared, types, strict=False))


def divide(rows: Rows, attrs: Attrs, gaps: Gaps = ()) -> list[Arg] | None:
    """Args that hold exactly the tensors of every row, with lists wherever an attr explains one."""
    ends, gaps = tuple(map(len, rows)), gaps or [()] * len(rows)
    lengths = {
        key: found
        for key, values in attrs.items()
        # An int that happens to equal a count that never varies is likely a plain attr.
        if (found := _lengths(values))
        and (key == "N" or isinstance(values[0], tuple) or min(len({*ends}), len({*found})) > 1)
    }
    dead_ends: set[tuple[int, ...]] = set()

    def choices(starts: Sequence[int], args: Sequence[Arg]) -> Iterator[Arg]:
        for key, sizes in lengths.items():
            is_new = all(arg.length_attr != key for arg in args)
            arg = _arg_at(starts, sizes, gaps, key)
            if arg and (is_new or max(sizes) > 1) and _is_list(arg.column(rows), attrs[key]):
                yield arg
        if single := _arg_at(starts, [1] * len(rows), gaps):
            yield single

    def extend(starts: tuple[int, ...], args: list[Arg]) -> list[Arg] | None:
        if starts == ends and args:
            return args
        if starts in dead_ends or len(dead_ends) > _MOST_DEAD_ENDS or len(args) == MOST_ARGS:
            return None
        for arg in choices(starts, args):
            stops = tuple(span.stop for span in arg.spans)
            if all(map(int.__le__, stops, ends)) and (found := extend(stops, [*args, arg])):
                return found
        dead_ends.add(starts)
        return None

    return extend((0,) * len(rows), []) or (None if any(ends) else [])


def open_list(rows: Rows, attrs: Attrs, taken: Collection[str]) -> Arg | None:
    """One list for outputs of which the last may be unread. Inputs use the attrs in `taken`."""
    counts = list(map(len, rows))
    for key in sorted(attrs, key=lambda key: key in taken):
        sizes = _lengths(attrs[key])
        if not sizes or any(count > max(n, 1) for count, n in zip(counts, sizes, strict=True)):
            continue
        if _COUNTS_OUTPUTS.fullmatch(key) or isinstance(attrs[key][0], tuple):
            is_likely = max(counts) > 1 or key not in taken
        else:
            is_likely = sizes == counts and len(set(counts)) > 1
        if is_likely and min(sizes) > 0 and _is_list(rows, attrs[key]):
            return Arg([slice(0, n) for n in sizes], key)
    return None


def singles(rows: Rows) -> list[Arg]:
    count = min(max(map(len, rows)), MOST_ARGS + 1)
    return [Arg([slice(index, index + 1)] * len(rows)) for index in range(count)]


def optional_singles(rows: Rows, gaps: Gaps) -> list[Arg]:
    """An arg for each position, which is optional if some row has a gap there or stops before."""
    shortest, absent = min(map(len, rows)), set().union(*gaps)
    return [
        arg._replace(is_optional=position >= shortest or position in absent)
        for position, arg in enumerate(singles(rows))
    ]


def _arg_at(
    starts: Sequence[int], sizes: Sequence[int], gaps: Gaps, length_attr: str | None = None
) -> Arg | None:
    """An absent list takes one position. None if there would be a gap inside a list."""
    spans, is_optional = [], False
    for start, size, absent in zip(starts, sizes, gaps, strict=True):
        if size and start in absent:
            size, is_optional = 1, True
        elif any(start < gap < start + size for gap in absent):
            return None
        spans.append(slice(start, start + size))
    return Arg(spans, length_attr, is_optional)


def _lengths(values: Sequence[Any]) -> list[int] | None:
    """Of the list that an attr would describe, if it could describe one."""
    if all(type(value) is int and value >= 0 for value in values):
        return list(values)
    if all(isinstance(value, tuple) for value in values) and any(values):
        has_types = all(isinstance(item, DType) for value in values for item in value)
        return list(map(len, values)) if has_types else None
    return None


def _is_list(column: Rows, values: Sequence[Any]) -> bool:
    return all(
        fits(value, row) if isinstance(value, tuple) else len(set(row) - {None}) < 2
        for value, row in zip(values, column, strict=True)
    )
