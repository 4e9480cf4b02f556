"""The standard ops: declarations, shape rules and gradients, with a module for each family."""

# ruff: noqa: F401 (importing a family declares its ops)
from opforge_ops import (
    activations,
    arithmetic,
    arrays,
    casting,
    channels,
    complex_numbers,
    convolution,
    core,
    einsum,
    elementwise,
    linalg,
    logic,
    operators,
    pooling,
    reductions,
    resizing,
    softmax,
)
from opforge_ops.library import registry

__all__ = ["registry"]
