"""Activations that are not one standard op, and dropout."""

import math
from typing import Any

from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import (
    cast,
    known,
    widened,
)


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
def dropout(x: Any, ratio: Any = 0.5, training_mode: Any = False, *, seed: int = 0) -> Any:
    if known(training_mode) is not False and (ratio is None or known(ratio) != 0):
        raise NotImplementedError("training_mode, unless it is the constant false,")
    return x, ops.ones_like(ops.cast(x, "bool"))
