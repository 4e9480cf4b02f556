"""Kernels that report or check a tensor's shape."""

import numpy as np

import opforge as of
from opforge_kernels.numpy.pointwise import BASELINE, Array
from opforge_ops.arrays import measuring


@measuring.Shape.kernel(priority=BASELINE)
def shape(x: Array, *, out_type: of.DType) -> Array:
    return np.array(x.shape, out_type.numpy)


@measuring.Size.kernel(priority=BASELINE)
def size(x: Array, *, out_type: of.DType) -> Array:
    return np.array(x.size, out_type.numpy)


@measuring.Rank.kernel(priority=BASELINE)
def rank(x: Array) -> Array:
    return np.array(x.ndim, np.int32)


@measuring.EnsureShape.kernel(priority=BASELINE)
def ensure_shape(x: Array) -> Array:
    return x  # the shape function has checked it
