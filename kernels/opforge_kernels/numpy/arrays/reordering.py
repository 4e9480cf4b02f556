"""Kernels that move elements along an axis, and the one that drops those that repeat."""

import numpy as np

import opforge as of
from opforge_kernels.numpy.pointwise import BASELINE, Array, quiet
from opforge_kernels.numpy.strings import encoded
from opforge_kernels.numpy.widening import widen
from opforge_ops.arrays import reordering


@reordering.Roll.kernel(priority=BASELINE)
def roll(x: Array, shift: Array, axis: Array) -> Array:
    for places, along in zip(shift.ravel().tolist(), axis.ravel().tolist(), strict=True):
        x = np.roll(x, places, along)
    return x


@reordering.ReverseSequence.kernel(priority=BASELINE)
def reverse_sequence(x: Array, lengths: Array, *, seq_dim: int, batch_dim: int) -> Array:
    size = x.shape[seq_dim]
    if (strays := lengths[(lengths < 0) | (lengths > size)]).size:
        raise ValueError(f"a length is {strays[0]}, but axis {seq_dim} has {size} steps")
    steps, ends, axes = np.arange(size), lengths[:, None], (batch_dim, seq_dim)
    sources = np.where(steps < ends, ends - 1 - steps, steps)
    sequences = np.moveaxis(x, axes, (0, 1))
    return np.moveaxis(sequences[np.arange(len(lengths))[:, None], sources], (0, 1), axes)


@reordering.Unique.kernel(priority=BASELINE)
@quiet
def unique(x: Array, *, out_idx: of.DType) -> tuple[Array, Array]:
    keys = encoded(x) if x.dtype.hasobject else widen(x)
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True, equal_nan=False)
    order = firsts.argsort()
    return x[firsts[order]], order.argsort().astype(out_idx.numpy)[groups]
