"""How TensorFlow's TensorProto lays out an array, whether as text or as JSON."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opforge.data import arrays, dtypes
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.shapes import Shape
from opforge.defs.values import AttrKind, to_bytes, to_text
from opforge.errors import ValidationError
from opforge.support.messages import plural

MAX_DEFAULT_BYTES = 64 * 2**20

FIELD_KINDS: dict[str, AttrKind] = {
    **dict.fromkeys(("float_val", "double_val", "scomplex_val", "dcomplex_val"), "float"),
    **dict.fromkeys(("int_val", "int64_val", "uint32_val", "uint64_val", "half_val"), "int"),
    **dict.fromkeys(("string_val", "float8_val", "tensor_content"), "string"),
    "bool_val": "bool",
}
RAW_FIELDS = ("float8_val", "tensor_content")
"""The fields that hold one string of bytes, and not a list of values."""

_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "float16": "half_val",
    "bfloat16": "half_val",
    "complex64": "scomplex_val",
    "complex128": "dcomplex_val",
    **{name: f"{name}_val" for name in ("int64", "uint32", "uint64", "bool", "string")},
}


def value_field(dtype: DType) -> str:
    return _FIELDS.get(dtype.name, "float8_val" if dtype.kind == "float" else "int_val")


class TensorDecoder:
    """Builds the tensors of one default, within a budget that they share."""

    def __init__(self, max_bytes: float = MAX_DEFAULT_BYTES) -> None:
        self._bytes_left = max_bytes

    def decode(self, dtype: DType, shape: Shape, fields: dict[str, Sequence[Any]]) -> Array:
        """The last value repeats to fill the shape; with no values the tensor is zero."""
        if not shape.is_known:
            raise ValidationError(f"a tensor needs every size, but its shape is {shape}")
        sizes: tuple[Any, ...] = tuple(shape)
        size = math.prod(sizes)
        self._bytes_left -= size * dtype.numpy.itemsize
        if self._bytes_left < 0:
            raise ValidationError(f"a default may hold at most {MAX_DEFAULT_BYTES >> 20} MiB")
        flat = _read_values(dtype, size, {name: items for name, items in fields.items() if items})
        if flat.size > size:
            raise ValidationError(f"{plural(flat.size, 'value')} do not fit shape {shape}")
        try:
            return arrays.snapshot(_filled(flat, size, dtype).reshape(sizes))
        except ValueError as error:
            raise ValidationError(str(error)) from None


def _filled(flat: Array, size: int, dtype: DType) -> Array:
    if flat.size == size:  # a graph's weights, which are then not copied
        return flat
    full = np.full(size, "", object) if dtype is dtypes.STRING else np.zeros(size, dtype.numpy)
    if flat.size:
        full[: flat.size], full[flat.size :] = flat, flat[-1]
    return full


def _read_values(dtype: DType, size: int, fields: dict[str, Sequence[Any]]) -> Array:
    field = value_field(dtype)
    if not fields:
        return np.empty(0, dtype.numpy)
    if list(fields) == ["tensor_content"] and dtype is not dtypes.STRING:
        content, needed = to_bytes(fields["tensor_content"][0]), size * dtype.numpy.itemsize
        if content and len(content) != needed:
            raise ValidationError(f"tensor_content has {len(content)} bytes, but needs {needed}")
        if dtype.kind == "bool":
            return np.frombuffer(content, np.uint8).astype(bool)
        return arrays.from_bytes(content, dtype.numpy)
    if list(fields) != [field]:
        raise ValidationError(f"a {dtype} tensor keeps its values in {field} alone")
    values = np.array(fields[field], object)
    if field == "float8_val":
        return arrays.from_bytes(to_bytes(values[0]), dtype.numpy)
    if field == "half_val":
        return arrays.convert_values(values, "int", dtypes.BY_NAME["uint16"]).view(dtype.numpy)
    if dtype.kind == "complex":
        if values.size % 2:
            raise ValidationError(f"{field} holds pairs of a real and an imaginary part")
        values = values.astype(np.float64).view(np.complex128)
    return arrays.convert_values(values, "int" if dtype.kind == "quantized" else dtype.kind, dtype)


def encode(array: Array) -> dict[str, list[Any]]:
    """The value field that `decode` turns back into `array`, without needless repeats."""
    dtype = arrays.dtype_of(array)
    field, flat = value_field(dtype), np.ascontiguousarray(array).reshape(-1)
    # Compare bytes, to tell 0.0 from -0.0 and to find NaN equal to itself.
    rows = flat[:, None] if dtype is dtypes.STRING else flat[:, None].view(np.uint8)
    if not rows.any():
        return {}
    differs = (rows != rows[-1]).any(axis=1)
    flat = flat[: differs.size - differs[::-1].argmax() + 1 if differs.any() else 1]
    if field == "float8_val":
        return {field: [to_text(flat.tobytes())]}
    if field == "string_val":
        return {field: [to_text(to_bytes(item)) for item in flat]}
    if field == "half_val":
        flat = flat.view(np.uint16)
    elif dtype.kind == "quantized":
        flat = flat.view(flat.dtype[0])
    elif dtype.kind == "complex":
        flat = flat.view(flat.real.dtype)
    return {field: flat.tolist()}
