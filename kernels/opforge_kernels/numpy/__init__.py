"""The CPU kernels, written with NumPy."""

# ruff: noqa: F401 (importing a family registers its kernels)
from opforge_kernels.numpy import (
    activations,
    arithmetic,
    arrays,
    casting,
    channels,
    complex_numbers,
    convolution,
    core,
    elementwise,
    fused,
    linalg,
    logic,
    pooling,
    reductions,
    resizing,
    softmax,
)
