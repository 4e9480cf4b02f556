"""The optimiser's rewrites of standard ops, with a module for each pass."""

# ruff: noqa: F401 (importing a module registers its rewrites)
from opforge_ops.rewrites import (
    attention,
    batch_norm,
    control,
    elementwise,
    gathering,
    gelu,
    half_floats,
    identities,
    layer_norm,
    linear,
    quantised,
    recurrent,
    size_arithmetic,
    sizes,
    transposes,
    views,
)
