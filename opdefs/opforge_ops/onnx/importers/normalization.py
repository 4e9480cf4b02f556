"""Normalisation over a batch, a channel, a layer or some neighbours."""

from typing import Any

import opforge as of
from opforge.formats.onnx import importer
from opforge_ops.channels import divided_by_energy
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import (
    integers,
    position,
    product,
    rank,
    reshaped,
    sizes,
    trailing,
)
from opforge_ops.onnx.importers.windows import channels_first, channels_last
from opforge_ops.precision import cast, widened


def _moments(x: Any, axes: Any) -> tuple[Any, Any, Any]:
    """The deviations from the mean, the mean and the variance."""
    listed = integers(axes)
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
        _, *moments = _moments(wide, [axis for axis in range(rank(x)) if axis != 1])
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
    mean_square = ops.mean(ops.square(wide), _from(axis, x), keep_dims=True)
    return cast(wide * ops.rsqrt(mean_square + epsilon), scale.dtype) * scale


@importer("LRN")
def lrn(x: Any, *, size: int, alpha: float, beta: float, bias: float) -> Any:
    if size < 1 or rank(x) < 2:
        raise ValueError(f"{size} channels cannot be summed in an input of shape {x.shape}")
    if rank(x) != 4:
        shape = sizes(x)
        images = reshaped(x, [*shape[:2], 1, product(shape[2:])])
        return reshaped(lrn(images, size=size, alpha=alpha, beta=beta, bias=bias), shape)
    images, reach = channels_last(x), ((size - 1) // 2, size // 2)
    if size % 2 and x.dtype != "float64":
        y = ops.lrn(images, size // 2, bias, alpha / size, beta)
    else:
        y = divided_by_energy(images, reach, bias, alpha / size, beta)
    return channels_first(y, 4)


@importer("LpNormalization")
def lp_normalization(x: Any, *, axis: int, p: int) -> Any:
    length = norm(x, p, axis)
    return cast(widened(x) / ops.select_v2(ops.equal(length, 0), 1, length), x.dtype)


def norm(x: Any, p: float, axes: Any) -> Any:
    """Widened, and with the axes kept. It is scaled first, so that no power overflows."""
    if p <= 0:
        raise ValueError(f"p is {p}, but must be positive")
    lengths = abs(widened(x))
    peak = ops.stop_gradient(ops.max(lengths, axes, keep_dims=True))
    scale = ops.select_v2(ops.is_finite(peak) & (peak > 0), peak, 1)
    total = ops.sum((lengths / scale) ** p, axes, keep_dims=True)
    is_zero = ops.equal(total, 0)  # where the root's derivative is infinite
    return ops.select_v2(is_zero, 0, ops.select_v2(is_zero, 1, total) ** (1 / p) * scale)


def _stashed(x: Any, stash_type: of.DType) -> Any:
    """At least as precise as the node asks for."""
    return cast(x, "float64") if stash_type == "float64" else widened(x)


def _from(axis: int, x: Any) -> Any:
    """This axis and all after it."""
    if x.shape.rank is None:
        # It starts with the axis itself, so that one which is out of range is an error.
        later = ops.range(axis + 1, 0 if axis < 0 else ops.rank(x), 1)
        return ops.concat_v2([[axis], later], 0)
    return list(range(position(axis, rank(x)) - rank(x), 0))
