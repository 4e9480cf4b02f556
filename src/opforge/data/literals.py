"""Python numbers, strings and nested lists of them, which have no dtype until they meet one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from opforge.data import arrays, dtypes
from opforge.data.arrays import Array
from opforge.data.dtypes import DType, Kind
from opforge.errors import ValidationError
from opforge.support.messages import brief

SCALAR_KINDS: dict[type, Kind] = {
    bool: "bool",
    int: "int",
    float: "float",
    complex: "complex",
    str: "string",
    bytes: "string",
}
_SEQUENCES = (list, tuple, range)
_MAX_RANK = 64  # NumPy's

_INTS = ("int32", "int64", "int16", "int8", "uint32", "uint64", "uint16", "uint8")
_FLOATS = ("float32", "float64", "float16", "bfloat16")
_COMPLEX = ("complex64", "complex128")
_NEAREST_FIRST: dict[Kind | None, tuple[str, ...]] = {
    "bool": ("bool",),
    "string": ("string",),
    "int": _INTS + _FLOATS + _COMPLEX,
    "float": _FLOATS + _COMPLEX + _INTS,
    "complex": _COMPLEX,
    "opaque": ("variant", "resource"),
    None: _FLOATS + _INTS,
}


class Literal(NamedTuple):
    values: Array
    """The Python objects themselves, so that they are rounded once, to their final dtype."""
    kind: Kind | None
    """None for an empty list, which fits any dtype."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def to_array(self, dtype: DType | None = None) -> Array:
        dtype = dtype or nearest_dtype(self.kind)
        if self.kind and (self.kind == "bool") != (dtype.kind == "bool"):
            example = brief(self.values.flat[0])
            raise ValidationError(f"{example} does not fit {dtype}: it is of another kind")
        return arrays.convert_values(self.values, self.kind or dtype.kind, dtype)


def read(value: Any, check: Callable[[type], None] | None = None) -> Literal | Array:
    """Read what a user gave as tensor data. Arrays, and lists of arrays, keep their dtype.

    `check` gets the type of each item in a list of arrays, before any is converted.
    """
    if isinstance(value, np.ndarray | np.generic):
        return arrays.plain(value)
    if kind := _scalar_kind(type(value)):
        return Literal(np.array(value, object), kind)
    if isinstance(value, _SEQUENCES):
        return _read_nested(value, check)
    raise ValidationError(f"{brief(value)} is not an array, a number, a string or a list of them")


def converter(dtype: DType, otherwise: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """It converts a number, or a list of ints, that plainly fits, far sooner than `read`."""
    if dtype.kind not in ("int", "float") or not hasattr(np, dtype.name):
        return otherwise
    number = int if dtype.kind == "int" else float
    low, high, native = number(dtype.limits.min), number(dtype.limits.max), dtype.numpy

    def convert(value: Any) -> Any:
        if type(value) is int or type(value) is number:
            if low <= value <= high:
                return np.array(value, native)
        elif type(value) is list or type(value) is tuple:
            for item in value:
                if type(item) is not int or not low <= item <= high:
                    return otherwise(value)
            return np.array(value, native)
        return otherwise(value)

    return convert


def to_array(value: Any, dtype: DType | None = None) -> Array:
    """A new array. Since `dtype` is asked for, arrays convert to it too, if their values fit."""
    data = read(value)
    if isinstance(data, Literal):
        if dtype is None:
            return data.to_array()
        return arrays.convert_values(data.values, data.kind or dtype.kind, dtype)
    own = arrays.dtype_of(data)
    return arrays.convert_values(data, own.kind, dtype or own)


def widest_kind(kinds: Iterable[Kind | None]) -> Kind | None:
    found = {kind for kind in kinds if kind}
    if len(found) > 1 and not found <= {"int", "float", "complex"}:
        raise ValidationError(f"{' and '.join(sorted(found))} values cannot share a dtype")
    order: tuple[Kind, ...] = ("complex", "float", "int", "bool", "string", "opaque")
    return next((kind for kind in order if kind in found), None)


def nearest_dtype(kind: Kind | None, allowed: Collection[DType] | None = None) -> DType:
    """The dtype that literals of `kind` take when nothing else decides it."""
    ranked = [dtypes.BY_NAME[name] for name in _NEAREST_FIRST[kind]]
    if allowed is None:
        return ranked[0]
    return min(allowed, key=lambda dtype: ranked.index(dtype) if dtype in ranked else len(ranked))


def _scalar_kind(cls: type) -> Kind | None:
    return next((SCALAR_KINDS[base] for base in cls.__mro__ if base in SCALAR_KINDS), None)


def _read_nested(value: Any, check: Callable[[type], None] | None) -> Literal | Array:
    shape: list[int] = []
    level, types = [value], {type(value)}
    while level and all(issubclass(cls, _SEQUENCES) for cls in types):
        lengths = set(map(len, level))
        if len(lengths) > 1 or len(shape) == _MAX_RANK:
            raise ValidationError(f"{brief(value)} is not rectangular")
        shape.append(lengths.pop())
        level = [item for sequence in level for item in sequence]
        types = set(map(type, level))
    if any(hasattr(cls, "__array__") and not issubclass(cls, np.generic) for cls in types):
        if check:
            for cls in types:
                check(cls)
        return _stack(level, shape)
    if len(types) == 1 and isinstance(level[0], np.number):  # as `list(array)` gives
        return arrays.plain(np.array(level).reshape(shape))
    if any(issubclass(cls, np.generic) for cls in types):
        level = [item.item() if isinstance(item, np.generic) else item for item in level]
        types = set(map(type, level))
    kinds = set(map(_scalar_kind, types))
    if None in kinds:
        stray = next(item for item in level if _scalar_kind(type(item)) is None)
        if isinstance(stray, _SEQUENCES):
            raise ValidationError(f"{brief(value)} is not rectangular")
        raise ValidationError(f"{brief(stray)} is not a number or a string")
    return Literal(np.array(level, object).reshape(shape), widest_kind(kinds))


def _stack(items: list[Any], outer_shape: list[int]) -> Array:
    typed = [arrays.plain(np.asanyarray(item)) for item in items if hasattr(item, "__array__")]
    dtype = arrays.dtype_of(typed[0])
    if any(array.dtype != typed[0].dtype for array in typed):
        raise ValidationError("the arrays in a list must have one dtype")
    parts = [
        to_array(np.asarray(item) if hasattr(item, "__array__") else item, dtype) for item in items
    ]
    if len({part.shape for part in parts}) > 1:
        raise ValidationError("the arrays in a list must have one shape")
    return np.stack(parts).reshape(*outer_shape, *parts[0].shape)
