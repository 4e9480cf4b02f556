"""Kernels that repeat a tensor."""

import math

import numpy as np

import opforge as of
from opforge_kernels.numpy.pointwise import BASELINE, Array
from opforge_ops.arrays import repeating


@repeating.BroadcastTo.kernel(priority=BASELINE)
def broadcast_to(x: Array, shape: Array) -> Array:
    return stretched(x, shape.tolist())


def stretched(x: Array, shape: list[int]) -> Array:
    if x.size and math.prod(shape) == x.size:  # nothing is repeated, and this is far quicker
        return x.reshape(shape)
    return np.broadcast_to(x, shape)


@repeating.BroadcastArgs.kernel(priority=BASELINE)
def broadcast_args(s0: Array, s1: Array) -> Array:
    """As in TensorFlow, a negative size is no error, but differs from the others."""
    rank = max(len(s0), len(s1))
    a, b = (np.concatenate([np.ones(rank - len(s), s.dtype), s]) for s in (s0, s1))
    if ((a != b) & (a != 1) & (b != 1)).any():
        raise ValueError(f"shapes {s0.tolist()} and {s1.tolist()} do not broadcast")
    return np.where(a == 1, b, a)


@repeating.BroadcastGradientArgs.kernel(priority=BASELINE)
def broadcast_gradient_args(s0: Array, s1: Array) -> tuple[Array, ...]:
    shapes = s0.tolist(), s1.tolist()
    if shapes[0] == shapes[1]:
        return np.empty(0, s0.dtype), np.empty(0, s0.dtype)
    rank = len(of.Shape(shapes[0]).broadcast(shapes[1]))
    aligned = ([1] * (rank - len(shape)) + shape for shape in shapes)
    return tuple(np.flatnonzero(np.equal(shape, 1)).astype(s0.dtype) for shape in aligned)


@repeating.Tile.kernel(priority=BASELINE)
def tile(x: Array, multiples: Array) -> Array:
    return np.tile(x, multiples.tolist())
