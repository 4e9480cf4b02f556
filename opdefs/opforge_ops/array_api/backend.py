"""The primitives of the array API, as standard ops."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import opforge as of
from opforge.array_api import Backend
from opforge_ops.arrays.strided import getitem
from opforge_ops.complex_numbers import PART_TYPES, is_complex, magnitude
from opforge_ops.library import ops


def _part(op: of.Op) -> Callable[[Any], Any]:
    return lambda x: op(x, Tout=PART_TYPES[of.dtype_of(x).name])


def _complex(real: Any, imag: Any) -> Any:
    return ops.complex(real, imag, "complex64" if of.dtype_of(real) == "float32" else "complex128")


def _signbit(x: Any) -> Any:
    """The reciprocal tells -0 from 0. No op can read the sign of a NaN."""
    return ops.less(ops.minimum(x, ops.reciprocal(x)), 0)


def _vector(sizes: Sequence[Any]) -> Any:
    is_known = all(isinstance(size, int) for size in sizes)
    return np.array(sizes, np.int64) if is_known else ops.pack(sizes)


_SAME_NAME = (
    *("ceil", "conj", "cos", "equal", "exp", "floor", "greater", "greater_equal", "less"),
    *("less_equal", "log", "log1p", "logical_and", "logical_not", "logical_or", "maximum"),
    *("minimum", "not_equal", "ones_like", "pow", "reciprocal", "round", "sign", "sin", "sqrt"),
    *("square", "stop_gradient", "tanh", "zeros_like"),
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(ops, name) for name in _SAME_NAME},
    "abs": lambda x: magnitude(x) if is_complex(x) else ops.abs(x),
    "add": ops.add_v2,
    "complex": _complex,
    "divide": ops.real_div,
    "floor_divide": ops.floor_div,
    "imag": _part(ops.imag),
    "isfinite": ops.is_finite,
    "isnan": ops.is_nan,
    "multiply": ops.mul,
    "negative": ops.neg,
    "real": _part(ops.real),
    "remainder": ops.floor_mod,
    "signbit": _signbit,
    "subtract": ops.sub,
    "where": ops.select_v2,
}


class OpsBackend(Backend):
    title = "opforge's own values (graphs, of.grad and ONNX)"
    functions = _FUNCTIONS

    def native_dtype(self, dtype: of.DType) -> of.DType:
        return dtype

    def as_dtype(self, native: Any) -> of.DType:
        return of.as_dtype(native)

    def adopt(self, value: Any) -> Any:
        is_numpys = isinstance(value, np.ndarray | np.generic | np.dtype | type)
        return value if hasattr(value, "shape") and not is_numpys else None

    def constant(self, data: NDArray[Any], dtype: of.DType) -> Any:
        return data

    def dtype_of(self, x: Any) -> of.DType:
        return of.dtype_of(x)

    def dims_of(self, x: Any) -> tuple[int | None, ...] | None:
        dims = of.shape_of(x).dims  # a compiler's symbol counts as unknown
        return dims and tuple(size if isinstance(size, int) else None for size in dims)

    def device_of(self, x: Any) -> None:
        return None

    def data_of(self, x: Any) -> NDArray[Any] | None:
        return of.constant_value(x)

    def measure(self, x: Any, axis: int) -> Any:
        return getitem(ops.shape(x, "int64"), axis)

    def with_dims(self, x: Any, dims: tuple[int | None, ...]) -> Any:
        shape = of.shape_of(x)
        merged = shape.merge(dims)
        return x if merged == shape else ops.ensure_shape(x, merged)

    def cast(self, x: Any, dtype: of.DType) -> Any:
        return ops.cast(x, dtype)

    def count_up(self, stop: Any) -> Any:
        return ops.range(0, stop, 1, Tidx="int64")

    def reduce(self, name: str, x: Any, axes: Sequence[int], keepdims: bool) -> Any:
        return getattr(ops, name)(x, list(axes), keepdims)

    def accumulate(self, name: str, x: Any, axis: int) -> Any:
        return (ops.cumsum if name == "sum" else ops.cumprod)(x, axis)

    def locate(self, name: str, x: Any, axis: int) -> Any:
        return (ops.arg_max if name == "argmax" else ops.arg_min)(x, axis)

    def coordinates(self, x: Any) -> Any:
        return ops.where(x)

    def reshape(self, x: Any, sizes: Sequence[Any]) -> Any:
        return ops.reshape(x, _vector(sizes))

    def broadcast_to(self, x: Any, sizes: Sequence[Any]) -> Any:
        return ops.broadcast_to(x, _vector(sizes))

    def tile(self, x: Any, counts: Sequence[Any]) -> Any:
        return ops.tile(x, _vector(counts))

    def expand_dims(self, x: Any, axis: int) -> Any:
        return ops.expand_dims(x, axis)

    def squeeze(self, x: Any, axes: Sequence[int]) -> Any:
        return ops.squeeze(x, axes)

    def permute_dims(self, x: Any, axes: Sequence[int]) -> Any:
        return ops.transpose(x, list(axes))

    def concat(self, parts: Sequence[Any], axis: int) -> Any:
        return ops.concat_v2(parts, axis)

    def stack(self, parts: Sequence[Any], axis: int) -> Any:
        return ops.pack(parts, axis)

    def subscript(self, x: Any, key: tuple[Any, ...]) -> Any:
        return getitem(x, key)

    def take(self, x: Any, indices: Any, axis: int) -> Any:
        return ops.gather_v2(x, indices, axis)

    def matmul(self, x: Any, y: Any) -> Any:
        are_matrices = of.shape_of(x).rank == of.shape_of(y).rank == 2
        return (ops.mat_mul if are_matrices else ops.batch_mat_mul_v2)(x, y)
