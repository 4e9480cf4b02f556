"""What a caller of `load_graph` asks for, checked and in one form."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from opforge.core.registry import DEFAULT, Registry
from opforge.data.dtypes import DType, as_dtype
from opforge.data.shapes import Shape, is_integer
from opforge.errors import FormatError, ValidationError
from opforge.graph.node import Value
from opforge.support.messages import brief

DEFAULT_MAX_BYTES = 2**31
"""As much as a protobuf message can hold, so that only a file that expands can pass it."""
BYTES_PER_NODE = 1024
"""What a node counts as, where a file can ask for many in a few bytes."""


class Budget:
    """The memory that a file may still claim. Spend all of it before allocating any."""

    def __init__(self, max_bytes: int) -> None:
        if not is_integer(max_bytes) or max_bytes < 0:
            raise ValidationError(f"max_bytes is an int >= 0, not {brief(max_bytes)}")
        self._limit, self._spent = max_bytes, 0

    def spend(self, size: int, subject: str) -> None:
        self._spent += size
        if self._spent > self._limit:
            raise FormatError(
                f"{subject} would bring the graph to {brief(self._spent)} bytes in memory, past "
                f"the limit of {self._limit}. If you trust the file, raise max_bytes (--max-bytes)"
            )


class Cut(NamedTuple):
    """The placeholder that is to stand for a value."""

    dtype: DType
    shape: Shape | None
    """None leaves it to the file."""

    def check_dtype(self, name: str, stored: DType | str | None) -> None:
        """`stored` is the value's type in the file, in words if it is no DType, or else unknown."""
        if stored and self.dtype is not stored:
            raise ValidationError(
                f"input {brief(name)} is {self.dtype}, but the file has {stored}. "
                "Arrays are never cast silently"
            )


class Request(NamedTuple):
    inputs: Mapping[str, Cut]
    outputs: tuple[str, ...] | None
    registry: Registry
    budget: Budget

    @staticmethod
    def of(inputs: Any, outputs: Any, registry: Registry | None, max_bytes: int) -> Request:
        if not isinstance(inputs, Mapping | None):
            raise ValidationError(f"inputs is a dict from names to dtypes, not {brief(inputs)}")
        if not isinstance(registry, Registry | None):
            raise ValidationError(f"registry must be an of.Registry, not {brief(registry)}")
        return Request(
            {_name(name): _cut(name, spec) for name, spec in (inputs or {}).items()},
            None if outputs is None else tuple(map(_name, as_list(outputs))),
            registry or DEFAULT,
            Budget(max_bytes),
        )


def as_list(outputs: Any) -> list[Any]:
    """One output may be given without a list around it."""
    is_one = isinstance(outputs, str | bytes | Value) or not isinstance(outputs, Iterable)
    return [outputs] if is_one else list(outputs)


def _name(name: object) -> str:
    if not isinstance(name, str):
        raise ValidationError(f"an input or output is named by a string, not {brief(name)}")
    return name


def _cut(name: str, spec: Any) -> Cut:
    try:
        if isinstance(spec, tuple | list) and len(spec) == 2:
            return Cut(as_dtype(spec[0]), Shape(spec[1]))
        return Cut(as_dtype(spec), None)
    except ValidationError as error:
        raise ValidationError(f"input {brief(name)}: {error}") from None
