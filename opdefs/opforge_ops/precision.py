"""Formulas of several ops compute in at least single precision, and round their result once."""

from typing import Any

import opforge as of
from opforge_ops.library import ops


def cast(x: Any, dtype: Any) -> Any:
    return x if of.dtype_of(x) == dtype else ops.cast(x, dtype)


def widened(x: Any) -> Any:
    """A float of 16 bits in 32."""
    return cast(x, "float32") if of.dtype_of(x) in ("float16", "bfloat16") else x
