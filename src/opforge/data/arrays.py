"""NumPy arrays in the form that kernels get them, and conversions that lose nothing."""

from __future__ import annotations

from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from opforge.data import dtypes
from opforge.data.dtypes import DType
from opforge.errors import ValidationError
from opforge.support.messages import brief

Array: TypeAlias = NDArray[Any]

_WORTH_SHARING = 1024
_snapshots: WeakValueDictionary[int, Any] = WeakValueDictionary()


def dtype_of(array: Array) -> DType:
    dtype = dtypes.from_numpy(array.dtype)
    if dtype is None:
        raise ValidationError(f"arrays of dtype {array.dtype} are not supported")
    return dtype


def plain(value: Array | np.generic) -> Array:
    """An exact ndarray in native byte order. Strings become an object array of str or bytes."""
    if type(value) is not np.ndarray:
        if isinstance(value, np.ndarray) and hasattr(value, "mask"):
            raise ValidationError("a masked array would lose its mask; pass array.filled()")
        value = np.asarray(value)
    dtype = dtype_of(value)
    if value.dtype != dtype.numpy:
        return value.astype(dtype.numpy)
    if dtype is dtypes.STRING:
        for item in value.flat:
            if not isinstance(item, str | bytes):
                raise ValidationError(f"an object array may hold only strings, not {brief(item)}")
    return value


def read_only(array: Array) -> Array:
    view = array.view()
    view.setflags(False)  # type: ignore[call-arg]  # as the keyword `write`, it takes twice as long
    return view


def snapshot(array: Array) -> Array:
    """A copy that nobody can write to. A read-only view would still see writes to its base."""
    if array.dtype.hasobject:
        copy = array.copy()
        copy.setflags(write=False)
        return copy.view()
    holder = owner(array)
    if isinstance(holder, memoryview) and type(holder.obj) is bytes:  # it is from `from_bytes`
        return array.view()
    if array.nbytes < _WORTH_SHARING:
        return from_bytes(array.tobytes(), array.dtype).reshape(array.shape)
    # An array that is captured again and again, unchanged, is held only once.
    content, flat = array.tobytes(), _snapshots.get(id(array))
    if flat is None or flat.dtype != array.dtype or flat.base.obj != content:
        flat = _snapshots[id(array)] = from_bytes(content, array.dtype)
    return flat.reshape(array.shape)


def from_bytes(content: bytes, dtype: np.dtype[Any]) -> Array:
    """A flat array over `content`, which `snapshot` need not copy.

    The memoryview tells it from an unpickled array, which is over a `bytes` too, but writable.
    """
    return np.frombuffer(memoryview(content), dtype)


def owner(array: Array) -> object:
    """The object that holds an array's memory."""
    holder: object = array
    while isinstance(holder, np.ndarray) and holder.base is not None:
        holder = holder.base
    return holder


def convert_values(values: Array, kind: dtypes.Kind, dtype: DType) -> Array:
    """A new array of `dtype` with these values, which are of `kind`.

    Floats may round. Anything else that would change a value is refused.
    """
    if values.size == 0:
        return np.empty(values.shape, dtype.numpy)
    if values.dtype == dtype.numpy and kind == dtype.kind:
        return values.copy()
    if "string" in (kind, dtype.kind) or (kind == "complex" and dtype.kind != "complex"):
        raise _unfit(values.flat[0], dtype, "it is of another kind")
    if kind == "quantized":
        values = values.view(values.dtype[0])
    if dtype.kind in ("float", "complex"):
        return _to_inexact(values, dtype)
    return _to_integers(values, kind, dtype)


def _to_inexact(values: Array, dtype: DType) -> Array:
    wide_type = np.complex128 if dtype.kind == "complex" else np.float64
    try:
        wide = values.astype(wide_type)
    except OverflowError:
        raise _unfit(max(values.flat, key=abs), dtype, "it is out of range") from None
    with np.errstate(all="ignore"):
        result = wide.astype(dtype.numpy)
        # Small floats overflow in different ways: to infinity, to NaN or to their maximum.
        beyond = np.abs(wide) > float(dtype.limits.max)
        if beyond.any():
            rounded = np.isclose(result.astype(wide_type), wide, rtol=float(dtype.limits.eps) / 2)
            _refuse_any(beyond & ~rounded, values, dtype, "it is out of range")
    return result


def _to_integers(values: Array, kind: dtypes.Kind, dtype: DType) -> Array:
    low, high = (0, 1) if dtype.kind == "bool" else (int(dtype.limits.min), int(dtype.limits.max))
    if kind == "float":
        if not values.dtype.hasobject:
            values = values.astype(np.float64)
        with np.errstate(invalid="ignore"):
            _refuse_any(values % 1 != 0, values, dtype, "it is not a whole number")
    for extreme in (int(values.min()), int(values.max())):
        if not low <= extreme <= high:
            raise _unfit(extreme, dtype, f"its range is {low} to {high}")
    return values.astype(np.int64 if low < 0 else np.uint64).astype(dtype.numpy, copy=False)


def _refuse_any(wrong: Any, values: Array, dtype: DType, reason: str) -> None:
    if np.any(wrong):
        raise _unfit(values.flat[np.argmax(wrong)], dtype, reason)


def _unfit(value: object, dtype: DType, reason: str) -> ValidationError:
    value = value.item() if isinstance(value, np.generic) else value
    return ValidationError(f"{brief(value)} does not fit {dtype}: {reason}")
