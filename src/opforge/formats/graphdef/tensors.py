"""Dtypes, shapes and arrays, to and from their messages."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from opforge.data import arrays, dtypes
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.shapes import Shape
from opforge.defs import tensor_proto
from opforge.defs.values import to_bytes
from opforge.errors import ValidationError
from opforge.formats.graphdef.protos import Message, read_dtype, write_dtype

_MAX_RANK = 64
_MAX_LISTED_VALUES = 16
"""A tensor up to this size is saved as numbers that a person can read."""


def read_shape(message: Message, has_names: bool = False) -> Shape:
    if message.unknown_rank:
        return Shape(None)
    return Shape(
        dim.size if dim.size != -1 else dim.name if has_names and dim.name else None
        for dim in message.dim
    )


def write_shape(shape: Shape, message: Message) -> None:
    message.SetInParent()
    message.unknown_rank = shape.rank is None
    for size in shape.named_dims or ():
        if isinstance(size, str):
            message.dim.add(size=-1, name=size)
        else:
            message.dim.add(size=-1 if size is None else size)


def tensor_bytes(message: Message) -> int:
    """How much memory `read_tensor` would take."""
    if len(message.tensor_shape.dim) > _MAX_RANK:
        raise ValidationError(f"a tensor may have at most {_MAX_RANK} axes")
    dtype = read_dtype(message.dtype)
    item_bytes = dtype.numpy.itemsize
    if dtype is dtypes.STRING:  # the last one is repeated, if any is
        item_bytes += sys.getsizeof(message.string_val[-1] if message.string_val else b"")
    return (read_shape(message.tensor_shape).size or 0) * item_bytes


def read_tensor(message: Message) -> Array:
    dtype, shape = read_dtype(message.dtype), read_shape(message.tensor_shape)
    fields: dict[str, Any] = {}
    if content := message.tensor_content:  # as in TensorFlow, it overrides any listed values
        is_string = dtype is dtypes.STRING
        fields["string_val" if is_string else "tensor_content"] = (
            _unpack_strings(content, shape.size or 0) if is_string else [content]
        )
    elif shape.size != 0:
        for field, items in message.ListFields():
            if field.name in tensor_proto.FIELD_KINDS:
                fields[field.name] = [items] if isinstance(items, bytes) else list(items)
    return tensor_proto.TensorDecoder(math.inf).decode(dtype, shape, fields)


def write_tensor(array: Array, message: Message) -> None:
    dtype = arrays.dtype_of(array)
    message.dtype = write_dtype(dtype)
    write_shape(Shape(array.shape), message.tensor_shape)
    if dtype is dtypes.STRING:
        message.string_val.extend(map(to_bytes, array.flat))
    elif _is_better_listed(array, dtype):
        for field, items in tensor_proto.encode(array).items():
            getattr(message, field).extend(items)
    else:
        message.tensor_content = array.tobytes()


def _is_better_listed(array: Array, dtype: DType) -> bool:
    if not hasattr(np, dtype.name) or array.size == 0:
        return False
    if array.size > _MAX_LISTED_VALUES and not (array == array.flat[0]).all():
        return False
    return not np.isnan(array.flat[:_MAX_LISTED_VALUES]).any()  # text would lose a NaN's bits


def _unpack_strings(content: bytes, count: int) -> list[bytes]:
    """TensorFlow's optimiser packs strings as all of their lengths, and then all of their bytes."""
    stream = iter(content)
    lengths = [_next_length(stream) for _ in range(count)]
    data = bytes(stream)
    if sum(lengths) != len(data):
        raise ValidationError("tensor_content does not hold the strings that it announces")
    return [data[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]


def _next_length(stream: Iterator[int]) -> int:
    length = 0
    for shift, byte in zip(range(0, 35, 7), stream, strict=False):
        length |= (byte & 0x7F) << shift
        if byte < 0x80:
            return length
    raise ValidationError("tensor_content does not hold a length for each string")
