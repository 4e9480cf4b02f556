"""Kernels that make, measure and rearrange tensors without computing on their elements."""

from opforge_kernels.numpy.arrays import (
    blocks,
    filling,
    joining,
    measuring,
    padding,
    reordering,
    repeating,
    reshaping,
    scattering,
    selecting,
)

__all__ = [
    "blocks",
    "filling",
    "joining",
    "measuring",
    "padding",
    "reordering",
    "repeating",
    "reshaping",
    "scattering",
    "selecting",
]
