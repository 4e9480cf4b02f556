"""Casts. `round_mode` concerns only FLOAT8E8M0, which is refused."""

from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.precision import cast


@importer("Cast")
def cast_(x: Any, *, to: of.DType, opset: int, saturate: int = 1, round_mode: str = "up") -> Any:
    if x.dtype == to:
        return x
    if "string" in (x.dtype, to):
        raise NotImplementedError(f"a cast from {x.dtype} to {to}")
    if to.kind == "float" and to.limits.bits == 8 and saturate:
        x = cast(x, "float64" if x.dtype == "float64" else "float32")
        if "fnuz" in to.name and opset < 24:
            x = ops.select_v2(ops.is_inf(x), np.nan, x)
        return saturated(x, to)
    if to.kind == "int" and to.limits.bits < 8 and x.dtype.kind == "float":
        x = cast(x, "float64")
        x += ops.sign(x) / 2  # ONNX Runtime rounds these to the nearest, and a tie away from 0
    return ops.cast(x, to)


@importer("CastLike")
def cast_like(x: Any, like: Any, *, opset: int, saturate: int = 1, round_mode: str = "up") -> Any:
    return cast_(x, to=like.dtype, opset=opset, saturate=saturate)


def saturated(x: Any, dtype: of.DType) -> Any:
    """In a narrow float type, whose greatest number stands for all that are greater."""
    greatest = float(dtype.limits.max)
    inside = ops.select_v2(abs(x) > greatest, ops.sign(x) * greatest, x)
    return ops.cast(inside, dtype)
