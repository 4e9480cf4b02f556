"""Activations that are not one standard op, and dropout."""

import math
from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import importer
from opforge_ops.activations import SELU_ALPHA, SELU_SCALE
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import known, scalar, shaped
from opforge_ops.precision import cast, widened


@importer("LeakyRelu")
def leaky_relu(x: Any, *, alpha: float) -> Any:
    return ops.leaky_relu(x, alpha)


@importer("PRelu")
def prelu(x: Any, slope: Any) -> Any:
    return ops.select_v2(x < 0, x * slope, x)


@importer("ThresholdedRelu")
def thresholded_relu(x: Any, *, alpha: float) -> Any:
    return ops.select_v2(x > alpha, x, 0)


@importer("Elu")
def elu(x: Any, *, alpha: float) -> Any:
    return ops.elu(x) if alpha == 1 else ops.select_v2(x < 0, ops.elu(x) * alpha, x)


@importer("Selu")
def selu(x: Any, *, alpha: float, gamma: float) -> Any:
    """The standard op has ONNX's default attributes, as far as float32 can tell."""
    if np.allclose([alpha, gamma], [SELU_ALPHA, SELU_SCALE], 1e-7, 0) and x.dtype != "float64":
        return ops.selu(x)
    return cast(elu(widened(x), alpha=alpha) * gamma, x.dtype)


@importer("HardSigmoid")
def hard_sigmoid(x: Any, *, alpha: float, beta: float) -> Any:
    return cast(ops.maximum(ops.minimum(widened(x) * alpha + beta, 1), 0), x.dtype)


@importer("HardSwish")
def hard_swish(x: Any) -> Any:
    wide = widened(x)
    return cast(wide * hard_sigmoid(wide, alpha=1 / 6, beta=0.5), x.dtype)


@importer("Gelu")
def gelu(x: Any, *, approximate: str) -> Any:
    wide = widened(x)
    if approximate == "none":
        curve = ops.erf(wide * math.sqrt(0.5))
    elif approximate == "tanh":
        curve = ops.tanh((wide + ops.square(wide) * wide * 0.044715) * math.sqrt(2 / math.pi))
    else:
        raise NotImplementedError(f"approximate={approximate!r}")
    return cast(wide * 0.5 * (curve + 1), x.dtype)


@importer("Dropout")
def dropout(
    x: Any, ratio: Any = None, training_mode: Any = None, *, seed: int | None = None
) -> Any:
    """In training, the mask has ONNX's distribution, but each runtime draws its own."""
    if training_mode is None or known(scalar(training_mode)) is False:
        return x, ops.ones_like(ops.cast(x, "bool"))
    wide = widened(x)
    ratio = of.constant(0.5, wide.dtype) if ratio is None else cast(scalar(ratio), wide.dtype)
    if not 0 <= (known(ratio) or 0) < 1:
        raise ValueError(f"ratio is {known(ratio)}, but must be in [0, 1)")
    ratio = ops.select_v2(scalar(training_mode), ratio, 0)
    seeds = {} if seed is None else {"seed": seed, "seed2": 1}  # two zeros would mean no seed
    draws = ops.random_uniform(ops.shape(x, "int64"), wide.dtype, **seeds)
    mask = shaped(draws, x.shape) >= ratio
    return cast(wide * cast(mask, wide.dtype) / (1 - ratio), x.dtype), mask
