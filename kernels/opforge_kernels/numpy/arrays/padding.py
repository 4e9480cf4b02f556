"""Kernels that add a border to each axis."""

from typing import Any

import numpy as np

from opforge_kernels.numpy.arrays.filling import zeros
from opforge_kernels.numpy.pointwise import BASELINE, Array
from opforge_ops.arrays import padding


@padding.Pad.kernel(priority=BASELINE)
def pad(x: Array, paddings: Array) -> Array:
    return pad_v2(x, paddings, zeros((), x))


@padding.PadV2.kernel(priority=BASELINE)
def pad_v2(x: Array, paddings: Array, value: Array) -> Array:
    axes = list(zip(x.shape, paddings.tolist(), strict=True))
    padded = np.full([before + size + after for size, (before, after) in axes], value, x.dtype)
    interior: list[Any] = [slice(before, before + size) for size, (before, _) in axes]
    padded[*interior, ...] = x
    return padded


@padding.MirrorPad.kernel(priority=BASELINE)
def mirror_pad(x: Array, paddings: Array, *, mode: str) -> Array:
    if x.ndim == 0:
        return x
    return np.pad(x, paddings, "reflect" if mode == "REFLECT" else "symmetric")
