"""Kernels that keep every element, and change the axes."""

from typing import Any

import numpy as np

import opforge as of
from opforge_kernels.numpy.pointwise import BASELINE, Array
from opforge_ops.arrays import reshaping


@reshaping.Reshape.kernel(priority=BASELINE)
def reshape(x: Array, shape: Array) -> Array:
    wanted: Any = shape.ravel().tolist()
    if x.size == 0:  # NumPy cannot work out a -1 that stands beside a 0
        wanted = reshaping.reshaped(of.Shape(x.shape), wanted).dims
    return x.reshape(wanted)


@reshaping.Squeeze.kernel(priority=BASELINE)
def squeeze(x: Array, *, squeeze_dims: tuple[int, ...]) -> Array:
    return x.squeeze(tuple({axis % x.ndim for axis in squeeze_dims}) or None)


@reshaping.ExpandDims.kernel(priority=BASELINE)
def expand_dims(x: Array, dim: Array) -> Array:
    axis = dim.item() % (x.ndim + 1)
    return x.reshape((*x.shape[:axis], 1, *x.shape[axis:]))


@reshaping.Transpose.kernel(priority=BASELINE)
def transpose(x: Array, perm: Array) -> Array:
    return x.transpose(perm.tolist())


@reshaping.InvertPermutation.kernel(priority=BASELINE)
def invert_permutation(x: Array) -> Array:
    inverse = x.argsort()
    if (x[inverse] != np.arange(x.size)).any():
        raise ValueError(f"x is {x}, but must hold each of 0 to {x.size - 1} once")
    return inverse.astype(x.dtype)
