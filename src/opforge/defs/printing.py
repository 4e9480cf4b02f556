"""Attr values as the spec language writes them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from opforge.data import arrays, dtypes
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.handles import Handle
from opforge.data.shapes import Shape
from opforge.defs import tensor_proto
from opforge.defs.values import AttrKind, Func, kind_of, to_bytes

VALUE_FIELDS: dict[AttrKind, str] = {
    "string": "s",
    "int": "i",
    "float": "f",
    "bool": "b",
    "type": "type",
    "shape": "shape",
    "tensor": "tensor",
    "func": "func",
}
"""The field of TensorFlow's AttrValue that holds each kind."""

VALUE_KINDS = {field: kind for kind, field in VALUE_FIELDS.items()}

_ESCAPES = {"\\": r"\\", "'": r"\'", "\n": r"\n", "\r": r"\r", "\t": r"\t"}


def format_value(value: Any) -> str:
    match value:
        case None | Handle():
            return repr(value)
        case tuple() | list():
            return f"[{', '.join(map(format_value, value))}]"
        case bool():
            return "true" if value else "false"
        case int() | float():
            return repr(value)
        case str():
            return f"'{''.join(map(_escape, value))}'"
        case DType():
            return value.spec_name
        case Shape():
            if value.rank is None:
                return "{unknown_rank: true}"
            return format_value([-1 if size is None else size for size in value])
        case Func():
            return _format_func(value)
        case _:
            return _format_tensor(value)


def format_choices(values: Iterable[Any]) -> str:
    choices = tuple(values)
    for name, members in dtypes.CATEGORIES.items():
        if isinstance(choices[0], DType) and choices == members:
            return name
    return f"{{{', '.join(map(format_value, choices))}}}"


def _escape(char: str) -> str:
    if char in _ESCAPES:
        return _ESCAPES[char]
    # Octal, since a hex escape would swallow any hex digits that follow it.
    return char if char.isprintable() else "".join(f"\\{byte:03o}" for byte in to_bytes(char))


def _format_tensor(array: Array) -> str:
    fields = [f"dtype: {arrays.dtype_of(array).spec_name}"]
    if array.ndim:
        fields.append(f"tensor_shape: {format_value(array.shape)}")
    for name, values in tensor_proto.encode(array).items():
        fields.append(f"{name}: {format_value(values[0] if len(values) == 1 else values)}")
    return f"{{{' '.join(fields)}}}"


def _format_func(func: Func) -> str:
    entries = [
        f" attr {{key: {format_value(key)} value {{{_format_attr_value(value)}}}}}"
        for key, value in func.attrs
    ]
    return f"{{name: {format_value(func.name)}{''.join(entries)}}}"


def _format_attr_value(value: Any) -> str:
    if isinstance(value, tuple):
        return f"list {{{' '.join(map(_format_attr_value, value))}}}"
    text = format_value(value)
    if isinstance(value, Shape) and value.rank is not None:
        # In a repeated field, `[2, 3]` would read as two shapes.
        dims = " ".join(f"dim {{size: {-1 if size is None else size}}}" for size in value)
        text = f"{{{dims}}}"
    return f"{VALUE_FIELDS[kind_of(value)]}: {text}"
