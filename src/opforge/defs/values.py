"""Attr values, in the one immutable form in which declarations and kernels hold them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np
from attrs import field, frozen

from opforge.data import arrays, literals
from opforge.data.arrays import Array
from opforge.data.dtypes import DType, as_dtype
from opforge.data.handles import Handle
from opforge.data.shapes import Shape, is_integer
from opforge.data.symbols import is_symbol
from opforge.data.tensor import Tensor, unwrap
from opforge.errors import FormatError, ValidationError
from opforge.support.messages import brief

AttrKind: TypeAlias = Literal["string", "int", "float", "bool", "type", "shape", "tensor", "func"]


def fingerprint(value: Any, max_bytes: float = math.inf) -> object:
    """A key that is equal only for values that mean the same as attrs.

    Python's own equality will not do: `1 == 1.0 == True`, `0.0 == -0.0` and `nan != nan`.
    Raises TypeError for a value that has no key, or holds arrays larger than `max_bytes`.
    """
    kind = type(value)
    if kind in _EXACT_TYPES or isinstance(value, np.dtype | type):
        return kind, value
    if kind is float:
        return value.hex()
    if isinstance(value, Shape):
        return Shape, fingerprint(value.named_dims)
    if kind is tuple or kind is list:
        return tuple([fingerprint(item, max_bytes) for item in value])
    if isinstance(value, Func) and value.nbytes <= max_bytes:
        return kind, value
    array = unwrap(value)
    if isinstance(array, np.ndarray | np.generic) and array.nbytes <= max_bytes:
        content = tuple(array.flat) if array.dtype.hasobject else array.tobytes()
        return kind, array.dtype, array.shape, content
    raise TypeError(f"{kind.__name__} has no fingerprint")


def has_symbols(value: Any) -> bool:
    """Whether a compiler holds a converted value, or part of it, as a symbol."""
    items = value.dims or () if isinstance(value, Shape) else value
    return any(map(has_symbols, items)) if isinstance(items, tuple) else is_symbol(value)


def freeze(value: Any) -> Any:
    """Make the arrays in an attr value immutable, as they no longer are after pickling."""
    if isinstance(value, tuple):
        return tuple(map(freeze, value))
    return arrays.snapshot(value) if isinstance(value, np.ndarray) else value


@frozen
class Func:
    """The value of a `func` attr: a function's name, with attrs of its own.

    A traced function is a Func too, of a higher layer.
    """

    name: str
    attrs: tuple[tuple[str, Any], ...] = field(default=(), eq=fingerprint, converter=freeze)

    is_traced, nbytes = False, 0.0

    def __call__(self, *args: Any) -> Any:
        raise ValidationError(
            f"{brief(self.name)} is only the name of a function. One from of.trace can be called"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Func, (self.name, self.attrs)


_EXACT_TYPES = frozenset({int, bool, str, bytes, range, type(None), DType})
_KINDS: dict[type, AttrKind] = {
    str: "string",
    int: "int",
    float: "float",
    bool: "bool",
    DType: "type",
    Shape: "shape",
    np.ndarray: "tensor",
    Func: "func",
}


def kind_of(value: object) -> AttrKind:
    """The kind of a converted value that is not a list, and that can be stored."""
    if isinstance(value, Handle):
        raise FormatError(f"{value!r} holds a Python object, which cannot be stored")
    return _KINDS[next(cls for cls in type(value).__mro__ if cls in _KINDS)]


def convert(kind: AttrKind, value: object, subject: str) -> Any:
    """Convert what a user passed to a value of `kind`. Errors call it `subject`."""
    description, converter = _CONVERTERS[kind]
    try:
        converted = converter(value)
    except (ValidationError, OverflowError, UnicodeError) as error:
        raise ValidationError(f"{subject} must be {description}: {error}") from None
    if converted is None:
        raise ValidationError(f"{subject} is {brief(value)}, but must be {description}")
    return converted


# A string attr is bytes in TensorFlow. Bytes that are not UTF-8 survive as lone surrogates.
def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode("utf-8", "surrogateescape")


def _string(value: Any) -> str | None:
    return to_text(to_bytes(value)) if isinstance(value, str | bytes) else None


def _int(value: Any) -> int | None:
    return int(value) if is_integer(value) else value if is_symbol(value) else None


def _float(value: Any) -> float | None:
    return float(value) if is_integer(value) or isinstance(value, float | np.floating) else None


def _bool(value: Any) -> bool | None:
    return bool(value) if isinstance(value, bool | np.bool_) else None


def _shape(value: Any) -> Shape | None:
    if value is None or isinstance(value, Shape):
        return Shape(value)
    if not is_list(value):
        return None
    return Shape(None if is_integer(size) and size == -1 else size for size in value)


def _tensor(value: Any) -> Array | Handle[Any]:
    if isinstance(value, Handle):
        return value
    data = literals.read(np.asarray(value) if isinstance(value, Tensor) else value)
    return arrays.snapshot(data.to_array() if isinstance(data, literals.Literal) else data)


def _func(value: Any) -> Func | None:
    if isinstance(value, Func):
        return value
    name = _string(value)
    return None if name is None else Func(name)


def is_list(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, list | tuple | range)


_CONVERTERS: dict[AttrKind, tuple[str, Callable[[Any], Any]]] = {
    "string": ("a string", _string),
    "int": ("an int", _int),
    "float": ("a float", _float),
    "bool": ("True or False", _bool),
    "type": ("a type", as_dtype),
    "shape": ("a shape", _shape),
    "tensor": ("a tensor", _tensor),
    "func": ("a function from of.trace, or a name", _func),
}
KINDS = tuple(_CONVERTERS)
