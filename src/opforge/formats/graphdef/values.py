"""Attr values, to and from AttrValue messages.

An AttrValue rounds a float to float32, and cannot tell a tensor's `str` from its `bytes`. So a
value may come with notes, one for each float and each string tensor in it, which restore those.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import Any

import numpy as np

from opforge.data import arrays
from opforge.data.arrays import Array
from opforge.defs.printing import VALUE_FIELDS
from opforge.defs.values import Func, kind_of, to_bytes, to_text
from opforge.errors import ValidationError
from opforge.formats.graphdef import tensors
from opforge.formats.graphdef.protos import Message, read_dtype, write_dtype

_STR, _BYTES = "s", "b"


def read_value(message: Message, notes: Iterable[str] = (), has_names: bool = False) -> Any:
    """`has_names` says that axes of one name have one size. To TensorFlow, a name is a remark."""
    notes = iter(notes)
    items = tuple(_read_element(*element, notes, has_names) for element in _elements(message))
    return items if message.WhichOneof("value") in ("list", None) else items[0]


def value_bytes(message: Message) -> int:
    """How much memory the tensors in a value would take."""
    total = 0
    for field, item in _elements(message):
        if field == "tensor":
            total += tensors.tensor_bytes(item)
        elif field == "func":
            total += sum(map(value_bytes, item.attr.values()))
    return total


def write_value(value: Any, message: Message) -> None:
    is_list = isinstance(value, tuple)
    if is_list:
        message.list.SetInParent()
    for item in value if is_list else (value,):
        field = VALUE_FIELDS[kind_of(item)]
        if field in _MESSAGE_WRITERS:
            target = getattr(message.list, field).add() if is_list else getattr(message, field)
            _MESSAGE_WRITERS[field](item, target)
        elif is_list:
            getattr(message.list, field).append(_scalar(field, item))
        else:
            setattr(message, field, _scalar(field, item))


def notes_on(value: Any) -> list[str]:
    """No notes at all, if the value comes back whole without them."""
    notes = list(_notes(value))
    return notes if any(notes) else []


def _elements(message: Message) -> list[tuple[str, Any]]:
    field = message.WhichOneof("value")
    if field in ("list", None):  # the earliest GraphDefs leave an empty list unset
        return [(field.name, item) for field, items in message.list.ListFields() for item in items]
    return [(field, getattr(message, field))]


def _read_element(field: str, item: Any, notes: Iterator[str], has_names: bool) -> Any:
    match field:
        case "s":
            return to_text(item)
        case "f":
            # A note that no longer fits was left behind by someone who edited the value.
            exact = float(next(notes, "") or item)
            return exact if single(exact) == item else item
        case "type":
            return read_dtype(item)
        case "shape":
            return tensors.read_shape(item, has_names)
        case "tensor":
            array = tensors.read_tensor(item)
            return _with_text(array, next(notes, "")) if array.dtype.hasobject else array
        case "func":
            pairs = [(k, read_value(item.attr[k], notes, has_names)) for k in sorted(item.attr)]
            return Func(item.name, tuple(pairs))
        case "placeholder":
            raise ValidationError("only a function's body may refer to another attr")
    return item


def _with_text(array: Array, note: str) -> Array:
    """The note has a letter for each string, and its last letter repeats."""
    letters = chain(note, repeat(note[-1:]))
    items = (to_text(x) if next(letters) == _STR else x for x in map(to_bytes, array.flat))
    return arrays.snapshot(np.fromiter(items, object, array.size).reshape(array.shape))


def _notes(value: Any) -> Iterator[str]:
    match value:
        case tuple():
            yield from chain.from_iterable(map(_notes, value))
        case Func():
            yield from _notes(tuple(item for _, item in sorted(value.attrs, key=lambda x: x[0])))
        case float():
            yield "" if single(value) == value or np.isnan(value) else repr(value)
        case np.ndarray() if value.dtype.hasobject:
            letters = "".join(_STR if isinstance(item, str) else _BYTES for item in value.flat)
            yield letters.rstrip(letters[-1]) + letters[-1] if _STR in letters else ""


def single(number: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(number))


def _scalar(field: str, item: Any) -> Any:
    match field:
        case "s":
            return to_bytes(item)
        case "f":
            return single(item)
        case "type":
            return write_dtype(item)
    return item


def _write_func(func: Func, message: Message) -> None:
    message.name = func.name
    for key, value in func.attrs:
        write_value(value, message.attr[key])


_MESSAGE_WRITERS: dict[str, Any] = {
    "shape": tensors.write_shape,
    "tensor": tensors.write_tensor,
    "func": _write_func,
}
