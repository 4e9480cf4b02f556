"""Matches input shapes against their patterns, and fills in the patterns of the outputs."""

from __future__ import annotations

from collections.abc import Sequence

from opforge.data.shapes import UNKNOWN, Shape, Size
from opforge.defs.arg_def import ArgDef
from opforge.defs.op_def import Resolved
from opforge.defs.patterns import ANY_SIZE, BATCH, Dim, Pattern, evaluate, format_pattern, names_in
from opforge.errors import ValidationError


def match_patterns(resolved: Resolved, shapes: Sequence[Shape]) -> list[Shape]:
    """The shape of each output, as far as patterns tell it."""
    match = _Match(resolved)
    for (name, arg), shape in zip(resolved.inputs.slots, shapes, strict=True):
        if arg.pattern is not None:
            match.add(name, arg.pattern, shape)
    batch = match.batch()
    return [match.output(name, arg, batch) for name, arg in resolved.outputs.slots]


class _Match:
    """What the inputs seen so far say about each name."""

    def __init__(self, resolved: Resolved) -> None:
        self._sizes = {name: value for name, value in resolved.attrs.items() if type(value) is int}
        self._sources = dict.fromkeys(self._sizes, "as an attr")
        self._batches: dict[str, Shape] = {}

    def add(self, name: str, pattern: Pattern, shape: Shape) -> None:
        dims = [dim for dim in pattern if dim != BATCH]
        has_batch = len(dims) < len(pattern)
        if shape.dims is None:
            if has_batch:
                self._batches[name] = UNKNOWN
            return
        sizes, extra = list(shape), len(shape) - len(dims)
        if extra < 0 or (extra and not has_batch):
            rank = f"rank {len(dims)}{' or more' if has_batch else ''}"
            raise ValidationError(
                f"input {name} has shape {shape}, but must be {format_pattern(pattern)}, of {rank}"
            )
        if has_batch:
            axes = slice(pattern.index(BATCH), pattern.index(BATCH) + extra)
            self._batches[name] = shape[axes]
            del sizes[axes]
        for dim, size in zip(dims, sizes, strict=True):
            if isinstance(dim, int) and size not in (dim, None):
                raise ValidationError(
                    f"input {name} has shape {shape}, but must be {format_pattern(pattern)}"
                )
            if isinstance(dim, str) and dim != ANY_SIZE and size is not None:
                self._bind(dim, size, name)

    def _bind(self, dim: str, size: int, name: str) -> None:
        known, source = (
            self._sizes.setdefault(dim, size),
            self._sources.setdefault(dim, f"in {name}"),
        )
        if known != size:
            raise ValidationError(f"{dim} is {known} {source} but {size} in {name}")

    def batch(self) -> Shape:
        try:
            return Shape(()).broadcast(*self._batches.values())
        except ValidationError:
            distinct = {shape: name for name, shape in reversed(self._batches.items())}
            parts = [f"{shape} in {name}" for shape, name in reversed(distinct.items())]
            raise ValidationError(
                f"'...' is {' and '.join(parts[:8])}, which do not broadcast"
            ) from None

    def output(self, name: str, arg: ArgDef, batch: Shape) -> Shape:
        if arg.pattern is None:
            return UNKNOWN
        shape = Shape(())
        for dim in arg.pattern:
            shape += batch if dim == BATCH else [self._size(name, dim)]
        return shape

    def _size(self, name: str, dim: Dim) -> Size:
        size = evaluate(dim, self._sizes)
        if size is not None and size < 0:
            values = ", ".join(
                f"{word}={self._sizes[word]}" for word in dict.fromkeys(names_in(dim))
            )
            raise ValidationError(f"output {name} would have a negative size: {dim} with {values}")
        return size
