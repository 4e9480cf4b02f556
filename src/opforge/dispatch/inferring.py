"""Shape inference for calls whose sizes keep changing, as they do around a growing cache.

The op's own patterns and rules run once on terms. What they did becomes a short function, which
answers for all sizes that would take them down the same path. Any others go to the rules again.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opforge.binding.binder import Binding
from opforge.data.shapes import Size
from opforge.data.terms import Record, Term, Terms
from opforge.plugins import is_standard_module
from opforge.support.caching import remember
from opforge.support.codegen import Function, define, each

OutputDims: TypeAlias = Sequence[tuple[Size, ...] | None]

_PATIENCE = 4
"""Recording costs as much as several runs of the rules. The wait doubles each time."""
_LAST_MISS = _PATIENCE << 7
"""So there are at most eight records, of which each falls back on the one before."""
_MAX_ITEMS = 64
_KEPT = 64
"""A few answers are kept, for sizes that come again. Keeping all would slow those that do not."""


class _Unequal:
    def __ne__(self, other: object) -> bool:
        return True


UNEQUAL = _Unequal()
"""In a key, it stands for an array that is too large to be compared."""


def _decline(key: Hashable, *arrays: Any) -> None:
    return None


class Inference:
    """For one place that calls an op. Threads that race here only record more or less often."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self.known: dict[Hashable, OutputDims] = {}
        """By a key of the inputs' shapes, and the content of those whose values the rules read."""
        self._misses, self._due = 0, _PATIENCE
        self._first: dict[str, Sequence[int]] = {}
        self._varied: set[tuple[str, int]] = set()
        """Only the sizes and values that have differed from the first call's become terms."""
        self.replay: Function = _decline
        """From a key and the flat inputs to the outputs' dims, or to None if no record fits."""

    def by_rules(self, key: tuple[Any, ...], *arrays: Any) -> OutputDims:
        dims = [shape.dims for shape in self._binding.shapes_from(arrays)]
        if UNEQUAL in key:
            return dims
        self._misses += 1
        if self._misses <= _LAST_MISS and self._can_follow(arrays):
            self._learn(arrays, dims)
        return remember(self.known, key, dims)

    def _can_follow(self, arrays: Sequence[Any]) -> bool:
        """A user's rule gets real ints, since it might treat anything else differently."""
        values = [arrays[i] for i in self._binding.value_inputs]
        return (
            all(type(x) is np.ndarray for x in arrays)
            and all(x.dtype.kind in "iu" and x.size <= _MAX_ITEMS for x in values)
            and all(_is_standard(rule.source.function) for rule in self._binding._rules)
        )

    def _learn(self, arrays: Sequence[Any], expected: OutputDims) -> None:
        rows = {f"x{i}.shape": x.shape for i, x in enumerate(arrays)}
        for i in self._binding.value_inputs:
            rows[f"x{i}.ravel().tolist()"] = arrays[i].ravel().tolist()
        for name, row in rows.items():
            first = self._first.setdefault(name, row)
            self._varied |= {
                (name, i) for i in range(len(row)) if first[i : i + 1] != row[i : i + 1]
            }
        if self._misses >= self._due:
            self._due *= 2
            replay = self._recorded(arrays, rows)
            if replay and replay(None, *arrays) == expected:
                self.replay = replay

    def _recorded(self, arrays: Sequence[Any], rows: dict[str, Any]) -> Function | None:
        record, wanted = Record(), self._binding.value_inputs
        followed = [
            record.unpack(name, row, [(name, i) in self._varied for i in range(len(row))])
            for name, row in rows.items()
        ]
        dims, items = followed[: len(arrays)], followed[len(arrays) :]
        values = [_like(arrays[i], row, dims[i]) for i, row in zip(wanted, items, strict=True)]
        try:
            found = [shape.dims for shape in self._binding.output_shapes(tuple(dims), values)]
        except Exception:  # the rules passed these very sizes, so they cannot work on terms
            return None
        return _function(record, len(arrays), found, self.replay, self.known)


def _is_standard(function: Function) -> bool:
    return is_standard_module(getattr(function, "__module__", None) or "")


def _like(array: Any, items: Sequence[Any], shape: Sequence[Any]) -> Any:
    """An array that stays the same, such as an axis, is given to the rules as it is."""
    held = np.fromiter(items, object).reshape(tuple(map(int, shape)))
    return Terms(held, array.dtype) if Term in map(type, items) else array


def _function(
    record: Record, count: int, outputs: OutputDims, otherwise: Function, known: dict[Any, Any]
) -> Function:
    def text(dims: Any) -> str:
        return f"({each('{}', (x.name if type(x) is Term else x for x in dims))})"

    results = each("{}", ("None" if dims is None else text(dims) for dims in outputs))
    body = "\n        ".join([*record.lines, f"dims = [{results}]"])
    inputs = f"key, {each('x{}', range(count))}"
    source = f"""
def replay({inputs}):
    try:
        {body}
    except (ValueError, ZeroDivisionError):
        return otherwise({inputs})
    if len(known) < {_KEPT}:
        known[key] = dims
    return dims
"""
    return define("replay", source, {"otherwise": otherwise, "known": known})
