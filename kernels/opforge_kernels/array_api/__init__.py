"""Kernels written against the array API standard, for every framework and device.

Axes and sizes arrive as ndarrays. The other inputs may be a compiler's: they cannot be written to,
their values cannot be read, and `sizes` has the means to check a size that is not yet known.
"""

# ruff: noqa: F401 (importing a family registers its kernels)
from opforge_kernels.array_api import (
    activations,
    arithmetic,
    arrays,
    bits,
    complex_numbers,
    convolution,
    core,
    einsum,
    elementwise,
    error_function,
    linalg,
    logic,
    matrices,
    reductions,
    slicing,
)
from opforge_kernels.array_api.devices import register

__all__ = ["register"]
