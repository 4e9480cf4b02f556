"""Ops that make, measure and rearrange tensors without computing on their elements."""

from opforge_ops.arrays import (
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
    strided,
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
    "strided",
]
