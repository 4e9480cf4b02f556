"""Kernels that join several tensors into one, or cut one into several."""

import numpy as np

from opforge_kernels.numpy.pointwise import BASELINE, Array
from opforge_ops.arrays import joining


@joining.Pack.kernel(priority=BASELINE)
def pack(values: list[Array], *, axis: int) -> Array:
    return np.stack(values, axis)


@joining.Unpack.kernel(priority=BASELINE)
def unpack(value: Array, *, num: int, axis: int) -> list[Array]:
    slices = np.moveaxis(value, axis, 0)
    return [slices[index, ...] for index in range(num)]


@joining.ConcatV2.kernel(priority=BASELINE)
def concat(values: list[Array], axis: Array) -> Array:
    return np.concatenate(values, axis.item())


@joining.Split.kernel(priority=BASELINE)
def split(axis: Array, value: Array, *, num_split: int) -> list[Array]:
    return _cut(value, [value.shape[axis.item()] // num_split] * num_split, axis.item())


@joining.SplitV.kernel(priority=BASELINE)
def split_v(value: Array, size_splits: Array, axis: Array) -> list[Array]:
    lengths = joining.split_lengths(value.shape[axis.item()], size_splits.tolist())
    return _cut(value, lengths, axis.item())


def _cut(value: Array, lengths: list[int], axis: int) -> list[Array]:
    before, start, parts = (slice(None),) * (axis % value.ndim), 0, []
    for length in lengths:
        parts.append(value[(*before, slice(start, start := start + length))])
    return parts
