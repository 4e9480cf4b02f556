"""Kernels that add up many terms do so in at least single precision."""

import functools
from typing import Any

import numpy as np

from opforge_kernels.numpy.pointwise import Array, Kernel
from opforge_kernels.numpy.quiet import QUIET


def widen(x: Array) -> Array:
    """`x`, in float32 if it is float16 or bfloat16, for which there is no BLAS."""
    is_narrow = x.itemsize == 2 and x.dtype.kind not in "iu"
    return x.astype(np.float32) if is_narrow else x


def widened(function: Kernel) -> Kernel:
    """Run a kernel quietly on widened inputs, and round its result to its last input's dtype."""

    def run(inputs: tuple[Array, ...], attrs: dict[str, Any]) -> Any:
        return function(*map(widen, inputs), **attrs).astype(inputs[-1].dtype, copy=False)

    @functools.wraps(function)
    def kernel(*inputs: Array, **attrs: Any) -> Any:
        return QUIET.copy().run(run, inputs, attrs)

    return kernel
