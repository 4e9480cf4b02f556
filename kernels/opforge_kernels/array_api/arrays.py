"""Kernels that make, measure and rearrange tensors without computing on their elements."""

import itertools
from collections.abc import Sequence
from typing import Any

import opforge as of
from opforge_kernels.array_api.table import PLAIN, Array, Library, borrow, kernel
from opforge_kernels.numpy import arrays as on_host
from opforge_kernels.numpy.core import identity, no_op
from opforge_ops import core
from opforge_ops.arrays import (
    filling,
    joining,
    measuring,
    padding,
    repeating,
    reshaping,
    selecting,
    strided,
)

borrow(core.Identity, identity)
borrow(core.IdentityN, identity)
borrow(core.PlaceholderWithDefault, identity)
borrow(core.StopGradient, identity)
borrow(core.NoOp, no_op)
borrow(measuring.EnsureShape, on_host.measuring.ensure_shape)
borrow(measuring.Shape, on_host.measuring.shape, host_outputs=True)
borrow(measuring.Size, on_host.measuring.size, host_outputs=True)
borrow(measuring.Rank, on_host.measuring.rank, host_outputs=True)


@kernel(filling.ZerosLike, T=PLAIN)
def zeros_like(xp: Library, x: Array) -> Array:
    return xp.zeros(x.shape, dtype=x.dtype)


@kernel(filling.OnesLike, T=PLAIN)
def ones_like(xp: Library, x: Array) -> Array:
    return xp.ones(x.shape, dtype=x.dtype)


@kernel(filling.Fill, T=PLAIN)
def fill(xp: Library, dims: Array, value: Array) -> Array:
    return _repeated(xp, xp.reshape(value, ()), dims.tolist())


@kernel(filling.Range, Tidx=["float", "double", "int32", "int64"])
def range_(xp: Library, start: Array, limit: Array, delta: Array) -> Array:
    steps = xp.arange(filling.range_length(start, limit, delta))
    return start.item() + xp.astype(steps, getattr(xp, start.dtype.name)) * delta.item()


@kernel(filling.OneHot, T=PLAIN)
def one_hot(
    xp: Library, indices: Array, depth: Array, on_value: Array, off_value: Array, *, axis: int
) -> Array:
    is_hot = xp.astype(indices, xp.int64)[..., None] == xp.arange(depth.item(), dtype=xp.int64)
    return xp.moveaxis(xp.where(is_hot, on_value, off_value), -1, axis)


@kernel(repeating.BroadcastTo, T=PLAIN)
def broadcast_to(xp: Library, x: Array, shape: Array) -> Array:
    return _repeated(xp, x, shape.tolist())


def _repeated(xp: Library, x: Array, shape: Sequence[int]) -> Array:
    """A copy, since a result may be written to, and a broadcast view repeats its elements."""
    return xp.asarray(xp.broadcast_to(x, tuple(shape)), copy=True)


@kernel(repeating.Tile, T=PLAIN)
def tile(xp: Library, x: Array, multiples: Array) -> Array:
    return xp.tile(x, tuple(multiples.tolist()))


@kernel(reshaping.Reshape, T=PLAIN)
def reshape(xp: Library, x: Array, shape: Array) -> Array:
    wanted: Any = shape.ravel().tolist()
    if x.size == 0:  # the library cannot work out a -1 that stands beside a 0
        wanted = reshaping.reshaped(of.Shape(x.shape), wanted).dims
    return xp.reshape(x, tuple(wanted))


@kernel(reshaping.Squeeze, T=PLAIN)
def squeeze(xp: Library, x: Array, *, squeeze_dims: tuple[int, ...]) -> Array:
    axes = {axis % x.ndim for axis in squeeze_dims} or range(x.ndim)
    return xp.reshape(x, tuple(n for axis, n in enumerate(x.shape) if n != 1 or axis not in axes))


@kernel(reshaping.ExpandDims, T=PLAIN)
def expand_dims(xp: Library, x: Array, dim: Array) -> Array:
    return xp.expand_dims(x, axis=dim.item())


@kernel(reshaping.Transpose, T=PLAIN)
def transpose(xp: Library, x: Array, perm: Array) -> Array:
    return xp.permute_dims(x, tuple(perm.tolist()))


@kernel(joining.Pack, T=PLAIN)
def pack(xp: Library, values: list[Array], *, axis: int) -> Array:
    return xp.stack(values, axis=axis)


@kernel(joining.ConcatV2, T=PLAIN)
def concat(xp: Library, values: list[Array], axis: Array) -> Array:
    return xp.concat(values, axis=axis.item())


@kernel(joining.Unpack, T=PLAIN)
def unpack(xp: Library, value: Array, *, num: int, axis: int) -> list[Array]:
    slices = xp.moveaxis(value, axis, 0)
    return [slices[index, ...] for index in range(num)]


@kernel(joining.Split, T=PLAIN)
def split(xp: Library, axis: Array, value: Array, *, num_split: int) -> list[Array]:
    return _cut(value, [value.shape[axis.item()] // num_split] * num_split, axis.item())


@kernel(joining.SplitV, T=PLAIN)
def split_v(xp: Library, value: Array, size_splits: Array, axis: Array) -> list[Array]:
    lengths: Any = joining.split_lengths(value.shape[axis.item()], size_splits.tolist())
    return _cut(value, lengths, axis.item())


def _cut(x: Array, lengths: Sequence[int], axis: int) -> list[Array]:
    leading = (slice(None),) * (axis % x.ndim)
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [x[_in_bounds((*leading, slice(*ends), ...), x.shape)] for ends in bounds]


@kernel(padding.Pad, T=PLAIN)
def pad(xp: Library, x: Array, paddings: Array) -> Array:
    return padded(xp, x, paddings.tolist(), xp.zeros((), dtype=x.dtype))


@kernel(padding.PadV2, T=PLAIN)
def pad_v2(xp: Library, x: Array, paddings: Array, value: Array) -> Array:
    return padded(xp, x, paddings.tolist(), value)


def padded(xp: Library, x: Array, widths: Sequence[Sequence[int]], value: Array) -> Array:
    if not any(map(any, widths)):
        return x
    axes = list(zip(x.shape, widths, strict=True))
    result = _repeated(xp, value, [before + size + after for size, (before, after) in axes])
    if x.size:
        result[tuple(slice(before, before + size) for size, (before, _) in axes)] = x
    return result


@kernel(selecting.Slice, T=PLAIN)
def slice_(xp: Library, x: Array, begin: Array, size: Array) -> Array:
    bounds = zip(begin.tolist(), size.tolist(), strict=True)
    box = [slice(start, None if n == -1 else start + n) for start, n in bounds]
    return x[_in_bounds((*box, ...), x.shape)]


@kernel(strided.StridedSlice, T=PLAIN)
def strided_slice(
    xp: Library, x: Array, begin: Array, end: Array, strides: Array, **masks: Any
) -> Array:
    key = strided.index_key(begin.tolist(), end.tolist(), strides.tolist(), masks)
    return x[_in_bounds(key, x.shape)]


@kernel(strided.StridedSliceGrad, T=PLAIN)
def strided_slice_grad(
    xp: Library, shape: Array, begin: Array, end: Array, strides: Array, dy: Array, **masks: Any
) -> Array:
    whole = xp.zeros(tuple(shape.tolist()), dtype=dy.dtype)
    key = strided.index_key(begin.tolist(), end.tolist(), strides.tolist(), masks)
    # The standard has no new axes in the key of an assignment.
    key = _in_bounds(tuple(part for part in key if part is not None), whole.shape)
    whole[key] = xp.reshape(dy, whole[key].shape)
    return whole


def _in_bounds(key: tuple[Any, ...], shape: tuple[int, ...]) -> tuple[Any, ...]:
    """The same key, with no slice that ends outside its axis. The standard leaves those open."""
    skipped = len(shape) - sum(part is not None and part is not ... for part in key)
    parts, axis = [], 0
    for part in key:
        if isinstance(part, slice):
            taken = range(shape[axis])[part]
            stop = None if taken.stop < 0 else taken.stop
            part = slice(taken.start, stop, taken.step) if taken else slice(0, 0)
        parts.append(part)
        axis += skipped if part is ... else part is not None
    return tuple(parts)


@kernel(selecting.GatherV2, Tparams=PLAIN, batch_dims=0)
def gather(xp: Library, params: Array, indices: Array, axis: Array) -> Array:
    along = axis.item() % params.ndim
    size, flat = params.shape[along], xp.astype(xp.reshape(indices, (indices.size,)), xp.int64)
    # This waits for the device, but CuPy would wrap a stray index round without a word.
    if xp.any((flat < 0) | (flat >= size)):
        stray = int(xp.min(flat)) if xp.min(flat) < 0 else int(xp.max(flat))
        raise IndexError(f"index {stray} is outside [0, {size}), the range of axis {along}")
    shape = params.shape[:along] + indices.shape + params.shape[along + 1 :]
    return xp.reshape(xp.take(params, flat, axis=along), shape)
