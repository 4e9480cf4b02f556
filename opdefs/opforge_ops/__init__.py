"""The standard ops: declarations, shape rules and gradients, with a module for each family."""

# ruff: noqa: F401 (importing a family declares its ops)
from opforge_ops import (
    activations,
    arithmetic,
    arrays,
    bits,
    casting,
    channels,
    complex_numbers,
    control,
    control_gradients,
    convolution,
    core,
    detection,
    division,
    einsum,
    elementwise,
    fourier,
    linalg,
    lists,
    logic,
    losses,
    matrices,
    operators,
    pooling,
    quantised,
    random,
    recurrent,
    reductions,
    resizing,
    softmax,
    trigonometry,
)
from opforge_ops.library import registry

__all__ = ["registry"]
