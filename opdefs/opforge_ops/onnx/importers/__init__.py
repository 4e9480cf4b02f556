"""ONNX's ops in terms of the standard ones.

Ops on constants are folded as they are called. So one converter serves both where axes and sizes
are known, and where they come only at run time.
"""

# ruff: noqa: F401 (importing a family registers its converters)
from opforge_ops.onnx.importers import (
    activations,
    bits,
    casting,
    control,
    convolution,
    detection,
    einsum,
    elementwise,
    filling,
    fourier,
    linalg,
    matrices,
    normalization,
    padding,
    pooling,
    quantised,
    random,
    recurrent,
    reductions,
    reshaping,
    resizing,
    sampling,
    scattering,
    selecting,
    softmax,
    unique,
)
