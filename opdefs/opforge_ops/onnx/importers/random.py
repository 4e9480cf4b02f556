"""Random numbers. They have ONNX's distributions, but each runtime draws its own."""

from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import integers, shaped
from opforge_ops.precision import cast


def _seeds(seed: float | None) -> dict[str, int]:
    """ONNX's seed is a float, and 0 is as good a seed as any."""
    return {} if seed is None else {"seed": int(np.float32(seed).view(np.int32)), "seed2": 1}


def _drawn(op: of.Op, shape: Any, dtype: of.DType, seed: float | None) -> Any:
    """In at least single precision, so that scaling the numbers rounds them only once."""
    if dtype.kind != "float":
        raise ValueError(f"its dtype is {dtype}, but must be a float type")
    return op(integers(shape), "float64" if dtype == "float64" else "float32", **_seeds(seed))


@importer("RandomUniform")
def uniform(
    *, shape: Any, dtype: of.DType, low: float, high: float, seed: float | None = None
) -> Any:
    x = cast(_drawn(ops.random_uniform, shape, dtype, seed) * (high - low) + low, dtype)
    least, limit = np.array([low, high]).astype(dtype.numpy)
    return (
        ops.minimum(x, np.nextafter(limit, least)) if low < high else x
    )  # rounding could reach it


@importer("RandomNormal")
def normal(
    *, shape: Any, dtype: of.DType, mean: float, scale: float, seed: float | None = None
) -> Any:
    return cast(_drawn(ops.random_standard_normal, shape, dtype, seed) * scale + mean, dtype)


@importer("RandomUniformLike")
def uniform_like(like: Any, *, dtype: of.DType | None = None, **attrs: Any) -> Any:
    x = uniform(shape=ops.shape(like, "int64"), dtype=dtype or like.dtype, **attrs)
    return shaped(x, like.shape)


@importer("RandomNormalLike")
def normal_like(like: Any, *, dtype: of.DType | None = None, **attrs: Any) -> Any:
    x = normal(shape=ops.shape(like, "int64"), dtype=dtype or like.dtype, **attrs)
    return shaped(x, like.shape)


@importer("Bernoulli")
def bernoulli(p: Any, *, dtype: of.DType | None = None, seed: float | None = None) -> Any:
    """The function in its schema gives a 1 with probability `1 - p`, against the schema's text."""
    x = _drawn(ops.random_uniform, ops.shape(p, "int64"), p.dtype, seed)
    return cast(shaped(x, p.shape) < cast(p, x.dtype), dtype or p.dtype)


@importer("Multinomial")
def multinomial(
    logits: Any, *, dtype: of.DType, sample_size: int, seed: float | None = None
) -> Any:
    return ops.multinomial(logits, sample_size, output_dtype=dtype, **_seeds(seed))
