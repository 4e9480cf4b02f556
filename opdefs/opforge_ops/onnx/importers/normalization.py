"""Normalisation over a batch, a channel or a layer."""

from collections.abc import Iterable
from typing import Any

import opforge as of
from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import cast, integers, position, rank, trailing, widened


def _moments(x: Any, axes: Iterable[int]) -> tuple[Any, Any, Any]:
    """The deviations from the mean, the mean and the variance."""
    listed = integers(list(axes))
    mean = ops.mean(x, listed, keep_dims=True)
    centred = x - mean
    return centred, mean, ops.mean(ops.square(centred), listed, keep_dims=True)


@importer("BatchNormalization")
def batch_normalization(
    x: Any, *vectors: Any, epsilon: float, momentum: float, training_mode: int = 0
) -> Any:
    wide = widened(x)
    scale, bias, mean, variance = (cast(vector, wide.dtype) for vector in vectors)
    running = []
    if training_mode:
        _, *moments = _moments(wide, (axis for axis in range(rank(x)) if axis != 1))
        before = mean, variance
        mean, variance = (ops.reshape(moment, [-1]) for moment in moments)
        for old, new, given in zip(before, (mean, variance), vectors[2:], strict=True):
            running.append(cast(old * momentum + new * (1 - momentum), given.dtype))
    factor = scale / ops.sqrt(variance + epsilon)
    y = wide * trailing(factor, rank(x) - 2) + trailing(bias - mean * factor, rank(x) - 2)
    return cast(y, x.dtype), *running


@importer("InstanceNormalization")
def instance_normalization(x: Any, scale: Any, bias: Any, *, epsilon: float) -> Any:
    centred, _, variance = _moments(widened(x), range(2, rank(x)))
    scale, bias = (trailing(widened(vector), rank(x) - 2) for vector in (scale, bias))
    return cast(centred * (ops.rsqrt(variance + epsilon) * scale) + bias, x.dtype)


@importer("LayerNormalization")
def layer_normalization(
    x: Any, scale: Any, bias: Any = None, *, axis: int, epsilon: float, stash_type: of.DType
) -> Any:
    centred, mean, variance = _moments(_stashed(x, stash_type), _from(axis, x))
    inverse = ops.rsqrt(variance + epsilon)
    y = cast(centred * inverse, x.dtype) * scale
    return y if bias is None else y + bias, cast(mean, stash_type), cast(inverse, stash_type)


@importer("RMSNormalization")
def rms_normalization(
    x: Any, scale: Any, *, axis: int, epsilon: float, stash_type: of.DType
) -> Any:
    wide = _stashed(x, stash_type)
    mean_square = ops.mean(ops.square(wide), list(_from(axis, x)), keep_dims=True)
    return cast(wide * ops.rsqrt(mean_square + epsilon), scale.dtype) * scale


def _stashed(x: Any, stash_type: of.DType) -> Any:
    """At least as precise as the node asks for."""
    return cast(x, "float64") if stash_type == "float64" else widened(x)


def _from(axis: int, x: Any) -> range:
    """This axis and all after it."""
    return range(-1 if axis == -1 else position(axis, rank(x)) - rank(x), 0)
