"""The standard ops in terms of ONNX's."""

# ruff: noqa: F401 (importing a family registers its converters)
from opforge_ops.onnx.exporters import (
    activations,
    elementwise,
    filling,
    images,
    linalg,
    reductions,
    reshaping,
    selecting,
    windows,
)
