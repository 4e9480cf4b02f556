"""Kernels that move blocks of space into the channels or the batch, and back."""

import itertools
import math

import numpy as np

from opforge_kernels.numpy.arrays.padding import pad
from opforge_kernels.numpy.pointwise import BASELINE, Array
from opforge_ops.arrays import blocks


def _relaid(x: Array, source: str, target: str) -> Array:
    return x.transpose([source.index(axis) for axis in target])


@blocks.DepthToSpace.kernel(priority=BASELINE)
def depth_to_space(x: Array, *, block_size: int, data_format: str) -> Array:
    image, b = _relaid(x, data_format, "NHWC"), block_size
    n, h, w, c = image.shape
    unfolded = image.reshape(n, h, w, b, b, c // b**2).swapaxes(2, 3)
    return _relaid(unfolded.reshape(n, h * b, w * b, c // b**2), "NHWC", data_format)


@blocks.SpaceToDepth.kernel(priority=BASELINE)
def space_to_depth(x: Array, *, block_size: int, data_format: str) -> Array:
    image, b = _relaid(x, data_format, "NHWC"), block_size
    n, h, w, c = image.shape
    folded = image.reshape(n, h // b, b, w // b, b, c).swapaxes(2, 3)
    return _relaid(folded.reshape(n, h // b, w // b, c * b**2), "NHWC", data_format)


@blocks.SpaceToBatchND.kernel(priority=BASELINE)
def space_to_batch(x: Array, block_shape: Array, paddings: Array) -> Array:
    block, m = block_shape.tolist(), len(block_shape)
    batch, rest = len(x), x.shape[m + 1 :]
    padded = pad(x, np.array([[0, 0], *paddings.tolist(), *[[0, 0]] * len(rest)]))
    grid = [size // b for size, b in zip(padded.shape[1:], block, strict=False)]
    split = padded.reshape((batch, *itertools.chain(*zip(grid, block, strict=True)), *rest))
    block_first = np.moveaxis(split, range(2, 2 * m + 1, 2), range(m))
    return block_first.reshape((math.prod(block) * batch, *grid, *rest))


@blocks.BatchToSpaceND.kernel(priority=BASELINE)
def batch_to_space(x: Array, block_shape: Array, crops: Array) -> Array:
    block, m = block_shape.tolist(), len(block_shape)
    batch, grid, rest = len(x) // math.prod(block), x.shape[1 : m + 1], x.shape[m + 1 :]
    block_first = x.reshape((*block, batch, *grid, *rest))
    split = np.moveaxis(block_first, range(m), range(2, 2 * m + 1, 2))
    space = [size * b for size, b in zip(grid, block, strict=True)]
    ends = zip(space, crops.tolist(), strict=True)
    kept = [slice(before, size - after) for size, (before, after) in ends]
    return split.reshape((batch, *space, *rest))[:, *kept]
