"""ONNX's element types, tensor types and tensors."""

from __future__ import annotations

import math
import os
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, TensorShapeProto, TypeProto, helper, numpy_helper

from opforge.data import arrays
from opforge.data.arrays import Array
from opforge.data.dtypes import BY_NAME, STRING, DType
from opforge.data.shapes import NamedSize, Shape, is_size_name
from opforge.defs.values import fingerprint, to_bytes, to_text
from opforge.errors import FormatError
from opforge.support.messages import brief

MAX_RANK = 64
"""NumPy's limit."""

MAX_COMPARED_BYTES = 1024

_MAX_NAME_LENGTH = 200
_NOT_NAMES = frozenset(
    {"any", "dyn", "dynamic", "n/a", "nan", "none", "null", "unk", "unknown"}
    | {"undef", "undefined", "unspecified", "var", "variable"}
)
"""What exporters write for any unknown size, without meaning that two of them are equal."""

_NAMES = {
    "float32": "FLOAT",
    "float64": "DOUBLE",
    **{name: name.upper() for name in ("float16", "bfloat16", "complex64", "complex128")},
    **{f"{u}int{n}": f"{u}int{n}".upper() for u in ("", "u") for n in (8, 16, 32, 64)},
    **{name: name.upper() for name in ("bool", "string")},
}
CODES: dict[DType, int] = {BY_NAME[k]: getattr(TensorProto, name) for k, name in _NAMES.items()}

_ONLY_READ = {
    **{f"float8_{x}": f"FLOAT8{x.upper()}" for x in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
    **{name: name.upper() for name in ("int4", "uint4", "int2", "uint2")},
    "float4_e2m1fn": "FLOAT4E2M1",
}
"""Exporters do not write these. An older onnx lacks some."""
_DTYPES = {code: dtype for dtype, code in CODES.items()} | {
    getattr(TensorProto, spelling): BY_NAME[name]
    for name, spelling in _ONLY_READ.items()
    if hasattr(TensorProto, spelling)
}


def read_dtype(code: int) -> DType:
    if code not in _DTYPES:
        raise FormatError(f"{_unsupported(code)} is not supported")
    return _DTYPES[code]


def _unsupported(code: int) -> str:
    names = {number: name for name, number in TensorProto.DataType.items()}
    return f"the element type {names.get(code, code)}"


def write_dtype(dtype: DType) -> int:
    if dtype not in CODES:
        raise FormatError(f"the type {dtype} cannot be saved to ONNX")
    return CODES[dtype]


def refuse_handles(dtypes: Iterable[DType]) -> None:
    for dtype in dtypes:
        if dtype.kind == "opaque":
            raise FormatError(f"the type {dtype} holds a Handle, which cannot be saved to ONNX")


def type_string(dtype: DType) -> str:
    """As a schema spells it."""
    return f"tensor({_NAMES[dtype.name].lower()})"


def read_type(proto: TypeProto) -> tuple[DType, Shape]:
    kind = proto.WhichOneof("value")
    if kind != "tensor_type":
        what = f"the {kind.replace('_', ' ')}" if kind else "a value with no type"
        raise FormatError(f"{what} is not supported")
    return read_dtype(proto.tensor_type.elem_type), read_shape(proto)


def describe_type(proto: TypeProto) -> DType | str | None:
    """A tensor's dtype, words for a type that is not supported, or None if none is stated."""
    kind, code = proto.WhichOneof("value"), proto.tensor_type.elem_type
    if kind and kind != "tensor_type":
        return f"the {kind.replace('_', ' ')}"
    return _DTYPES.get(code) or _unsupported(code) if code else None


def read_shape(proto: TypeProto) -> Shape:
    if not proto.tensor_type.HasField("shape"):
        return Shape(None)
    dims = proto.tensor_type.shape.dim
    _check_rank(len(dims))
    return Shape(map(_read_size, dims))


def _read_size(dim: TensorShapeProto.Dimension) -> NamedSize:
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    name = dim.dim_param  # bytes, if it is not UTF-8
    if isinstance(name, str) and len(name) <= _MAX_NAME_LENGTH and is_size_name(name):
        return None if name.strip(" _?<>()[]").lower() in _NOT_NAMES else name
    return None


def write_type(dtype: DType | None, shape: Shape) -> TypeProto:
    code = write_dtype(dtype) if dtype else TensorProto.UNDEFINED
    return helper.make_tensor_type_proto(code, shape.named_dims)


def byte_size(proto: TensorProto) -> int:
    """What `read_tensor` will allocate."""
    _check_rank(len(proto.dims))
    if min(proto.dims, default=0) < 0:
        raise FormatError(f"the shape {brief(list(proto.dims))} has a negative size")
    return int(math.prod(proto.dims) * read_dtype(proto.data_type).numpy.itemsize)


def read_tensor(proto: TensorProto, model_path: Path | None = None) -> Array:
    """An immutable array. External data is read only from beside `model_path`."""
    size, dtype = byte_size(proto), read_dtype(proto.data_type)
    per_byte = 8 // dtype.limits.bits if dtype.name in _ONLY_READ else 1
    try:
        if proto.data_location == TensorProto.EXTERNAL and dtype is not STRING:
            content = _external(proto, -(-size // per_byte), model_path)
        elif proto.HasField("raw_data") and dtype is not STRING:
            content = proto.raw_data
        elif dtype is STRING:
            strings = np.array(list(map(to_text, proto.string_data)), object)
            return arrays.snapshot(strings.reshape(proto.dims))
        elif dtype.name in _ONLY_READ:
            content = bytes(list(proto.int32_data))
        else:
            return arrays.snapshot(_from_numbers(proto, dtype))
        content = _unpacked(content, per_byte, size) if per_byte > 1 else content
        return arrays.from_bytes(content, dtype.numpy).reshape(proto.dims)
    except FormatError:
        raise
    except (ValueError, OverflowError):
        raise FormatError(f"its data does not fit {dtype}{Shape(proto.dims)}") from None


def _unpacked(content: bytes, per_byte: int, count: int) -> bytes:
    """A byte for each element. ONNX packs the first into the lowest bits."""
    if len(content) != -(-count // per_byte):
        raise ValueError
    bits = 8 // per_byte
    pieces = np.frombuffer(content, np.uint8)[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)
    return bytes(pieces.ravel()[:count] % 2**bits)


def _from_numbers(proto: TensorProto, dtype: DType) -> Array:
    """Before 1.19, onnx's own reader fails on complex numbers, and gives bfloat16 as integers."""
    if dtype.kind == "complex":
        field = getattr(proto, helper.tensor_dtype_to_field(proto.data_type))
        parts = np.array(field, np.finfo(dtype.numpy).dtype)
    elif dtype.name == "bfloat16":
        parts = np.array(proto.int32_data, np.int32).astype(np.uint16)
    else:
        return np.asarray(numpy_helper.to_array(proto))
    return parts.view(dtype.numpy).reshape(proto.dims)


def write_tensor(array: Array, name: str = "") -> TensorProto:
    dtype = arrays.dtype_of(array)
    proto = TensorProto(name=name, dims=array.shape, data_type=write_dtype(dtype))
    if dtype is STRING:
        proto.string_data.extend(map(to_bytes, array.flat))
    else:
        proto.raw_data = array.tobytes()
    return proto


def identity(array: Array) -> Hashable:
    """Equal only for equal arrays. A large one is known by its memory, so keep it alive."""
    if array.nbytes <= MAX_COMPARED_BYTES:
        return fingerprint(array)
    return array.ctypes.data, array.shape, array.strides, array.dtype


def _check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise FormatError(f"a tensor may have at most {MAX_RANK} axes, not {rank}")


def _external(proto: TensorProto, size: int, model_path: Path | None) -> bytes:
    entries: dict[str, Any] = {entry.key: entry.value for entry in proto.external_data}
    location = entries.get("location", "")
    path = _data_file(location, model_path)
    try:
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
    except ValueError:
        raise FormatError("the offset and length of its external data must be integers") from None
    if length != size:
        raise FormatError(f"its external data has {brief(length)} bytes, but it needs {size}")
    if not 0 <= offset <= path.stat().st_size - size:
        raise FormatError(f"{brief(location)} has no {size} bytes at offset {brief(offset)}")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def _data_file(location: Any, model_path: Path | None) -> Path:
    subject = f"its external data, {brief(location)},"
    if model_path is None:
        raise FormatError(f"{subject} has not been loaded")
    if not isinstance(location, str) or "\0" in location:
        raise FormatError(f"{subject} is not a file's name")
    path = Path(os.path.realpath(model_path.parent / location))
    # In a download cache, the model and its data are both links into one other folder.
    folders = model_path.parent.resolve(), model_path.resolve().parent
    if os.path.isabs(location) or not any(map(path.is_relative_to, folders)):
        raise FormatError(f"{subject} must lie inside the model's folder, by a relative path")
    if not os.path.isfile(path):
        raise FormatError(f"{subject} is missing, or is not a regular file")
    return path
