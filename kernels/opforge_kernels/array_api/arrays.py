"""Kernels that make, join and rearrange tensors without computing on their elements."""

from collections.abc import Sequence
from typing import Any

import opforge as of
from opforge_kernels.array_api.base import (
    ARRAY_API,
    PLAIN,
    Array,
    Namespace,
    NativeType,
    either,
    quiet,
)
from opforge_kernels.array_api.sizes import require
from opforge_ops.arrays import (
    filling,
    joining,
    padding,
    reordering,
    repeating,
    reshaping,
    selecting,
)

MOVING: dict[str, Any] = {**ARRAY_API, "T": PLAIN}


@filling.ZerosLike.kernel(**MOVING)
def zeros_like(x: Array, *, xp: Namespace) -> Array:
    return xp.zeros_like(x)


@filling.OnesLike.kernel(**MOVING)
def ones_like(x: Array, *, xp: Namespace) -> Array:
    return xp.ones_like(x)


@filling.Fill.kernel(**MOVING)
def fill(dims: Array, value: Array, *, xp: Namespace) -> Array:
    return _repeated(xp, xp.reshape(value, ()), dims.ravel().tolist())


@filling.Range.kernel(**ARRAY_API, Tidx=["float", "double", "int32", "int64"])
@quiet
def range_(start: Array, limit: Array, delta: Array, *, Tidx: NativeType, xp: Namespace) -> Array:
    steps = xp.arange(filling.range_length(start, limit, delta))
    return start.item() + xp.astype(steps, Tidx) * delta.item()


@filling.OneHot.kernel(**MOVING)
def one_hot(
    indices: Array, depth: Array, on_value: Array, off_value: Array, *, axis: int, xp: Namespace
) -> Array:
    wide = xp.result_type(indices.dtype, xp.int32)  # a byte may not hold every place
    is_hot = xp.astype(indices, wide)[..., None] == xp.arange(depth.item(), dtype=wide)
    return xp.moveaxis(either(xp, is_hot, on_value, off_value), -1, axis)


@repeating.BroadcastTo.kernel(**MOVING)
def broadcast_to(x: Array, shape: Array, *, xp: Namespace) -> Array:
    # XLA would tile an axis whose size divides the one that is wanted.
    for size, wanted in zip(reversed(x.shape), reversed(shape.tolist()), strict=False):
        require(size == 1 or size == wanted, "the input broadcasts to the shape")
    return _repeated(xp, x, shape.tolist())


def _repeated(xp: Namespace, x: Array, shape: Sequence[int]) -> Array:
    """A copy, since a result may be written to, and a broadcast view repeats its elements."""
    return xp.asarray(xp.broadcast_to(x, tuple(shape)), copy=True)


@repeating.Tile.kernel(**MOVING)
def tile(x: Array, multiples: Array, *, xp: Namespace) -> Array:
    return xp.tile(x, tuple(multiples.tolist()))


@reshaping.Reshape.kernel(**MOVING)
def reshape(x: Array, shape: Array, *, xp: Namespace) -> Array:
    wanted: Any = shape.ravel().tolist()
    if 0 in wanted:  # the library cannot work out a -1 that stands beside it
        wanted = reshaping.reshaped(of.Shape(map(int, x.shape)), wanted).dims
    return xp.reshape(x, tuple(wanted))


@reshaping.Squeeze.kernel(**MOVING)
def squeeze(x: Array, *, squeeze_dims: tuple[int, ...], xp: Namespace) -> Array:
    # JAX takes a symbol to differ from 1, but refuses to say that it is not below 2.
    axes = squeeze_dims or [axis for axis, size in enumerate(x.shape) if 0 < size < 2]
    require(all(x.shape[axis] == 1 for axis in axes), "each axis to be removed has size 1")
    return xp.squeeze(x, axis=tuple({axis % x.ndim for axis in axes})) if axes else x


@reshaping.ExpandDims.kernel(**MOVING)
def expand_dims(x: Array, dim: Array, *, xp: Namespace) -> Array:
    return xp.expand_dims(x, axis=dim.item())


@reshaping.Transpose.kernel(**MOVING)
def transpose(x: Array, perm: Array, *, xp: Namespace) -> Array:
    return xp.permute_dims(x, tuple(axis % x.ndim for axis in perm.tolist()))


@selecting.ReverseV2.kernel(**MOVING)
def reverse(x: Array, axes: Array, *, xp: Namespace) -> Array:
    return xp.flip(x, axis=tuple(axes.tolist())) if axes.size else x


@reordering.Roll.kernel(**MOVING)
def roll(x: Array, shift: Array, axis: Array, *, xp: Namespace) -> Array:
    for places, along in zip(shift.ravel().tolist(), axis.ravel().tolist(), strict=True):
        x = xp.roll(x, places, axis=along)
    return x


@joining.Pack.kernel(**MOVING)
def pack(values: list[Array], *, axis: int, xp: Namespace) -> Array:
    return xp.stack(values, axis=axis)


@joining.ConcatV2.kernel(**MOVING)
def concat(values: list[Array], axis: Array, *, xp: Namespace) -> Array:
    return xp.concat(values, axis=axis.item())


@padding.Pad.kernel(**MOVING)
def pad(x: Array, paddings: Array, *, xp: Namespace) -> Array:
    return padded(xp, x, paddings.tolist(), xp.zeros((), dtype=x.dtype))


@padding.PadV2.kernel(**MOVING)
def pad_v2(x: Array, paddings: Array, value: Array, *, xp: Namespace) -> Array:
    return padded(xp, x, paddings.tolist(), value)


def padded(xp: Namespace, x: Array, widths: Sequence[Sequence[int]], value: Array) -> Array:
    for axis, pair in enumerate(widths):
        if any(pair):
            shapes = [(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in pair]
            before, after = (xp.broadcast_to(value, shape) for shape in shapes)
            x = xp.concat([before, x, after], axis=axis)
    return x
