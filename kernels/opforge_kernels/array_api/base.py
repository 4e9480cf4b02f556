"""What the array API kernels share: their options, their dtypes and their precision."""

import functools
from typing import Any, TypeAlias

import numpy as np

import opforge as of
from opforge_kernels.numpy.pointwise import BASELINE, Kernel, dtypes
from opforge_ops import library

Array: TypeAlias = Any
NativeType: TypeAlias = Any
"""A dtype as the array's own library names it."""
Namespace: TypeAlias = Any

ARRAY_API: dict[str, Any] = {"library": "array_api", "priority": BASELINE}

FLOATS = dtypes(library.FLOATS)
COMPLEX = dtypes(library.COMPLEX)
INTEGERS = dtypes(library.INTEGERS)
INEXACT = FLOATS + COMPLEX
PLAIN = [*INEXACT, *INTEGERS, "bool"]

quiet = np.errstate(all="ignore")
"""A decorator, since a library that is built on NumPy would warn of inf and NaN."""


@functools.lru_cache(typed=True)  # some libraries warn if compared with the dtypes of others
def narrow_float(dtype: NativeType) -> of.DType | None:
    """The standard has no floats of 16 bits, and CuPy no name for bfloat16, but all print them."""
    return next((of.as_dtype(x) for x in ("bfloat16", "float16") if x in str(dtype)), None)


@functools.lru_cache(typed=True)
def is_complex(dtype: NativeType) -> bool:
    """`isdtype` may refuse bfloat16."""
    return "complex" in str(dtype)


def greatest_float(xp: Namespace, dtype: NativeType) -> float:
    narrow = narrow_float(dtype)
    return float((narrow.limits if narrow else xp.finfo(dtype)).max)


def widen(xp: Namespace, x: Array) -> Array:
    return xp.astype(x, xp.float32) if narrow_float(x.dtype) else x


def widened(function: Kernel) -> Kernel:
    """Run a kernel quietly, on floats of 16 bits in single precision, and round its result once."""

    @quiet
    @functools.wraps(function)
    def kernel(*inputs: Array, xp: Namespace, **attrs: Any) -> Array:
        dtype = inputs[0].dtype
        if not narrow_float(dtype):
            return function(*inputs, xp=xp, **attrs)
        return xp.astype(function(*(widen(xp, x) for x in inputs), xp=xp, **attrs), dtype)

    return kernel


def either(xp: Namespace, condition: Array, x: Array, y: Array) -> Array:
    """`where`, of which CuPy's makes float32 of bfloat16."""
    return xp.astype(xp.where(condition, x, y), x.dtype, copy=False)


def unary(name: str) -> Kernel:
    def kernel(x: Array, *, xp: Namespace) -> Array:
        return getattr(xp, name)(x)

    kernel.__name__ = kernel.__qualname__ = name
    return quiet(kernel)


def binary(name: str) -> Kernel:
    def kernel(x: Array, y: Array, *, xp: Namespace) -> Array:
        return getattr(xp, name)(x, y)

    kernel.__name__ = kernel.__qualname__ = name
    return quiet(kernel)
