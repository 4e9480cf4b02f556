"""The standard ops in terms of ONNX's."""

# ruff: noqa: F401 (importing a family registers its converters)
from opforge_ops.onnx.exporters import (
    activations,
    bits,
    checks,
    control,
    detection,
    elementwise,
    filling,
    fourier,
    images,
    linalg,
    lists,
    matrices,
    quantised,
    random,
    recurrent,
    reductions,
    reshaping,
    scattering,
    selecting,
    windows,
)
