"""Random numbers. The distributions carry over, and so does repeating for a seed."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops.library import ops
from opforge_ops.onnx.exporters.operands import cast, fixed, int64

FLOAT32, FLOAT64 = map(of.as_dtype, ("float32", "float64"))


def _seed(seed: int, seed2: int) -> float | None:
    """ONNX has one float, which holds 24 bits and which runtimes round to an integer."""
    return zlib.crc32(f"{seed} {seed2}".encode()) % 2**24 if seed or seed2 else None


def _drawn(
    onnx: Writer, write: Callable[..., Any], shape: of.Value, dtype: of.DType, seed: float | None
) -> Any:
    return write(onnx.ConstantOfShape(int64(onnx, shape)), dtype=dtype, seed=seed)


@exporter(ops.random_uniform)
def uniform(onnx: Writer, shape: of.Value, *, dtype: of.DType, seed: int, seed2: int) -> Any:
    if dtype in (FLOAT32, FLOAT64):
        return _drawn(onnx, onnx.RandomUniformLike, shape, dtype, _seed(seed, seed2))
    x = _drawn(onnx, onnx.RandomUniformLike, shape, FLOAT32, _seed(seed, seed2))
    steps = np.float32(2 ** (dtype.limits.nmant + 1))  # rounding to the nearest could give 1
    return onnx.Cast(onnx.Div(onnx.Floor(onnx.Mul(x, steps)), steps), to=dtype)


@exporter(ops.random_standard_normal)
def normal(onnx: Writer, shape: of.Value, *, dtype: of.DType, seed: int, seed2: int) -> Any:
    wide = FLOAT64 if dtype == FLOAT64 else FLOAT32
    x = _drawn(onnx, onnx.RandomNormalLike, shape, wide, _seed(seed, seed2))
    return cast(onnx, x, wide, dtype)


@exporter(ops.random_uniform_int)
def uniform_int(
    onnx: Writer, shape: of.Value, minval: of.Value, maxval: of.Value, *, seed: int, seed2: int
) -> Any:
    """ONNX draws only floats, whose digits would not cover a wider range evenly."""
    if minval.dtype == "int64" and fixed("maxval", maxval) - fixed("minval", minval) > 2**32:
        raise NotImplementedError("a range of more than 2**32 integers")
    low = int64(onnx, minval)
    count = onnx.Cast(onnx.Sub(int64(onnx, maxval), low), to=FLOAT64)
    x = _drawn(onnx, onnx.RandomUniformLike, shape, FLOAT64, _seed(seed, seed2))
    offsets = cast(onnx, onnx.Mul(x, count), FLOAT64, "int64")
    return cast(onnx, onnx.Add(offsets, low), "int64", minval.dtype)


@exporter(ops.multinomial)
def multinomial(
    onnx: Writer,
    logits: of.Value,
    num_samples: of.Value,
    *,
    output_dtype: of.DType,
    seed: int,
    seed2: int,
) -> Any:
    return onnx.Multinomial(
        cast(onnx, logits, logits.dtype, FLOAT32),  # ONNX Runtime takes no other
        sample_size=fixed("num_samples", num_samples),
        dtype=output_dtype,
        seed=_seed(seed, seed2),
    )
