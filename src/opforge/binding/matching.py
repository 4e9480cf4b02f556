"""Matches input shapes against their patterns, and fills in the patterns of the outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from opforge.data import symbols
from opforge.data.shapes import UNKNOWN, NamedSize, Shape
from opforge.defs.arg_def import ArgDef
from opforge.defs.op_def import Resolved
from opforge.defs.patterns import (
    ANY_SIZE,
    BATCH,
    Arithmetic,
    Dim,
    Pattern,
    evaluate,
    format_pattern,
    names_in,
)
from opforge.errors import ValidationError


def match_patterns(
    resolved: Resolved, shapes: Sequence[Shape], data_sizes: Mapping[str, NamedSize] = {}
) -> list[Shape]:
    """The shape of each output, as far as patterns tell it. `data_sizes` may say what `_k` is."""
    match = _Match({**resolved.attrs, **data_sizes})
    for (name, arg), shape in zip(resolved.inputs.slots, shapes, strict=True):
        if arg.pattern is not None:
            match.add(name, arg.pattern, shape)
    match.check_calculated()
    batch = match.batch()
    return [match.output(name, arg, batch) for name, arg in resolved.outputs.slots]


def sizes_shown(args: Sequence[ArgDef], shapes: Sequence[Sequence[int]]) -> dict[Dim, int]:
    """The size at which each dim of these patterns first appears. The ranks must fit."""
    shown: dict[Dim, int] = {}
    for arg, shape in zip(args, shapes, strict=True):
        if arg.pattern is not None:
            shown = dict(_aligned(arg.pattern, shape)[::-1]) | shown
    return shown


def sized_axes(pattern: Pattern | None) -> list[tuple[Dim, int]]:
    """Each dim that says something of a size, with its axis. After `...`, axes are negative."""
    dims = pattern or ()
    split = dims.index(BATCH) if BATCH in dims else len(dims)
    axes = [i if i < split else i - len(dims) for i in range(len(dims))]
    return [
        (dim, axis) for dim, axis in zip(dims, axes, strict=True) if dim not in (BATCH, ANY_SIZE)
    ]


def _aligned(pattern: Pattern, sizes: Sequence[Any]) -> list[tuple[Dim, Any]]:
    return [(dim, sizes[axis]) for dim, axis in sized_axes(pattern)]


class _Match:
    """What the inputs seen so far say about each name."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._sizes = {name: value for name, value in given.items() if value is not None}
        """An int attr or a size. A string is the name of a size that is not known yet."""
        self._sources = dict.fromkeys(self._sizes, "as an attr")
        self._named: dict[str, Any] = {}
        """The sizes that such names have turned out to have."""
        self._batches: dict[str, Shape] = {}
        self._calculated: list[tuple[str, Shape, Arithmetic, Any]] = []

    def add(self, name: str, pattern: Pattern, shape: Shape) -> None:
        has_batch = BATCH in pattern
        if shape.named_dims is None:
            if has_batch:
                self._batches[name] = UNKNOWN
            return
        extra = len(shape) - len(pattern) + has_batch
        if extra < 0 or (extra and not has_batch):
            rank = f"rank {len(pattern) - has_batch}{' or more' if has_batch else ''}"
            raise ValidationError(
                f"input {name} has shape {shape}, but must be {format_pattern(pattern)}, of {rank}"
            )
        if has_batch:
            self._batches[name] = shape[pattern.index(BATCH) : pattern.index(BATCH) + extra]
        for dim, size in _aligned(pattern, shape.named_dims):
            if size is None:
                continue
            if isinstance(dim, Arithmetic):
                self._calculated.append((name, shape, dim, size))
            elif isinstance(dim, str):
                self._bind(dim, size, name)
            elif not self._unify(dim, size):
                raise ValidationError(
                    f"input {name} has shape {shape}, but must be {format_pattern(pattern)}"
                )

    def check_calculated(self) -> None:
        """They come last, since a later input may give their names."""
        for name, shape, dim, size in self._calculated:
            wanted = evaluate(dim, self._known())
            # Keras has one symbol of JAX's for all unknown sizes, so its `n + 1` is `n` too.
            is_open = wanted is None or symbols.is_jaxs(wanted) or symbols.is_jaxs(size)
            if not (is_open or self._unify(wanted, size)):
                raise ValidationError(
                    f"input {name} has shape {shape}, but its size {dim} must be {wanted}"
                    f"{self._with_values(dim)}"
                )

    def batch(self) -> Shape:
        try:
            return Shape(()).broadcast(*self._batches.values())
        except ValidationError:
            firsts: dict[str, str] = {}
            for name, shape in self._batches.items():
                firsts.setdefault(str(shape), name)
            parts = [f"{shape} in {name}" for shape, name in firsts.items()]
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

    def _bind(self, dim: str, size: NamedSize, name: str) -> None:
        known, source = (
            self._sizes.setdefault(dim, size),
            self._sources.setdefault(dim, f"in {name}"),
        )
        if known is not size and not self._unify(known, size):
            first, second = map(self._value, (known, size))
            raise ValidationError(f"{dim} is {first} {source} but {second} in {name}")

    def _unify(self, a: Any, b: Any) -> bool:
        """Whether two sizes can be equal. A name that meets a number stands for it from then on."""
        a, b = self._value(a), self._value(b)
        if type(a) is not str and type(b) is not str:
            return bool(a == b)
        if type(a) is not type(b):
            self._named.update({a: b} if type(a) is str else {b: a})
        return True

    def _value(self, size: Any) -> Any:
        return self._named.get(size, size) if type(size) is str else size

    def _known(self) -> dict[str, Any]:
        return {k: self._value(x) for k, x in self._sizes.items()} if self._named else self._sizes

    def _size(self, name: str, dim: Dim) -> NamedSize:
        size: Any = evaluate(dim, self._known())
        if symbols.is_negative(size):
            raise ValidationError(
                f"output {name} would have a negative size: {dim}{self._with_values(dim)}"
            )
        return size  # type: ignore[no-any-return]

    def _with_values(self, dim: Dim) -> str:
        values = [f"{word}={self._known()[word]}" for word in dict.fromkeys(names_in(dim))]
        return f" with {', '.join(values)}" if values else ""
