"""Element types, under TensorFlow's names and NumPy's."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np

from opforge.errors import ValidationError
from opforge.support.caching import cached_property
from opforge.support.messages import brief, suggest

Kind: TypeAlias = Literal["bool", "int", "float", "complex", "string", "quantized", "opaque"]


class DType:
    """An element type. Get one with `as_dtype`; NumPy accepts it wherever it takes a dtype.

    >>> as_dtype("float") == "DT_FLOAT" == as_dtype(np.float32)
    True
    """

    def __init__(self, name: str, kind: Kind, spec_name: str | None = None) -> None:
        self.name = name
        self.kind = kind
        self.spec_name = spec_name or name
        self.proto_name = f"DT_{self.spec_name.upper()}"

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy dtype of arrays that hold this type."""
        if self.kind == "opaque":
            raise ValidationError(f"there are no arrays of type {self}; its value is an of.Handle")
        if self.kind == "string":
            return np.dtype(object)
        if self.kind == "quantized":  # a one-field record, as in TensorFlow
            return np.dtype([(self.name, self.name.removeprefix("q"))])
        if hasattr(np, self.name):
            return np.dtype(self.name)
        import ml_dtypes  # takes longer to import than NumPy itself

        scalar_type: type[np.generic] = getattr(ml_dtypes, self.name)
        return np.dtype(scalar_type)

    @property
    def dtype(self) -> np.dtype[Any]:
        """What NumPy looks for on an object that it is given as a dtype."""
        return self.numpy

    @cached_property
    def limits(self) -> Any:
        """The `iinfo` or `finfo` of a numeric type."""
        name = self.name.removeprefix("q")
        is_integer = self.kind in ("int", "quantized")
        if hasattr(np, name):
            return np.iinfo(name) if is_integer else np.finfo(name)
        import ml_dtypes

        return ml_dtypes.iinfo(self.numpy) if is_integer else ml_dtypes.finfo(self.numpy)

    def __eq__(self, other: object) -> bool:
        return self is _find(other)

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return self.name


DTypeLike: TypeAlias = DType | str | np.dtype[Any] | type

# In the order of TensorFlow's DataType enum, which is the order of its type categories too.
ESTABLISHED = (
    DType("float32", "float", "float"),
    DType("float64", "float", "double"),
    *(DType(name, "int") for name in ("int32", "uint8", "int16", "int8")),
    DType("string", "string"),
    DType("complex64", "complex"),
    DType("int64", "int"),
    DType("bool", "bool"),
    *(DType(name, "quantized") for name in ("qint8", "quint8", "qint32")),
    DType("bfloat16", "float"),
    *(DType(name, "quantized") for name in ("qint16", "quint16")),
    DType("uint16", "int"),
    DType("complex128", "complex"),
    DType("float16", "float", "half"),
    *(DType(name, "opaque") for name in ("resource", "variant")),
    *(DType(name, "int") for name in ("uint32", "uint64")),
)
# The categories leave out the narrow types that came later.
ALL = (
    *ESTABLISHED,
    *(
        DType(f"float8_{layout}", "float")
        for layout in ("e5m2", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2fnuz")
    ),
    *(DType(name, "int") for name in ("int4", "uint4", "int2", "uint2")),
    DType("float4_e2m1fn", "float"),
)

BY_PLAIN_NAME = {name: dtype for dtype in ALL for name in (dtype.name, dtype.spec_name)}
BY_NAME = BY_PLAIN_NAME | {f"DT_{name.upper()}": dtype for name, dtype in BY_PLAIN_NAME.items()}

FLOAT32, INT64, STRING = BY_NAME["float32"], BY_NAME["int64"], BY_NAME["string"]

_NUMBERS = tuple(dtype for dtype in ESTABLISHED if dtype.kind not in ("bool", "string", "opaque"))
CATEGORIES = {
    "numbertype": _NUMBERS,
    "realnumbertype": tuple(dtype for dtype in _NUMBERS if dtype.kind in ("int", "float")),
    "quantizedtype": tuple(dtype for dtype in _NUMBERS if dtype.kind == "quantized"),
}

_PYTHON_TYPES: dict[type, str] = {
    bool: "bool",
    int: "int32",
    float: "float32",
    complex: "complex64",
    str: "string",
    bytes: "string",
}
_by_numpy: dict[np.dtype[Any], DType] = {}


def as_dtype(value: DTypeLike) -> DType:
    """The DType for a name (`"float"`, `"float32"`, `"DT_FLOAT"`) or a NumPy dtype.

    As in TensorFlow, `float` is float32 and `int` is int32.
    """
    dtype = _find(value)
    if dtype is None:
        raise ValidationError(unknown_type(value))
    return dtype


def unknown_type(value: object, *more_names: str) -> str:
    hint = ""
    if isinstance(value, str):
        names = BY_NAME if value.startswith("DT_") else BY_PLAIN_NAME
        meant = {"int": "int32", "long": "int64", "str": "string", "bytes": "string"}.get(value)
        hint = f". Did you mean {meant!r}?" if meant else suggest(value, [*names, *more_names])
    return f"unknown type {brief(value)}{hint}"


def from_numpy(dtype: np.dtype[Any]) -> DType | None:
    found = _by_numpy.get(dtype)
    if found is None:
        if dtype.kind in "OSUT":
            return STRING
        found = BY_PLAIN_NAME.get(dtype.names[0] if dtype.names else dtype.name)
        if found is None or found.kind == "opaque" or found.numpy != dtype.newbyteorder("="):
            return None
        _by_numpy[dtype] = found
    return found


def _find(value: object) -> DType | None:
    if isinstance(value, DType):
        return value
    if isinstance(value, str):
        return BY_NAME.get(value)
    if isinstance(value, np.dtype):
        return from_numpy(value)
    if isinstance(value, type):
        if value in _PYTHON_TYPES:
            return BY_NAME[_PYTHON_TYPES[value]]
        if issubclass(value, np.generic):
            try:
                return from_numpy(np.dtype(value))
            except TypeError:  # an abstract type, such as np.floating
                return None
    return None
