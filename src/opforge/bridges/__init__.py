"""An op as an op of PyTorch, JAX or TensorFlow.

Calling an op on a framework's tensors, or on Dask arrays, needs nothing from here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opforge.bridges.comparison import check_frameworks
from opforge.bridges.frameworks import JAX, TENSORFLOW, TORCH
from opforge.runtime.op import Op
from opforge.testing import CHECKS

__all__ = ["to_jax", "to_tensorflow", "to_torch"]

CHECKS.append(check_frameworks)


def to_torch(op: Op, *, label: str = "") -> Callable[..., Any]:
    """The op as a PyTorch custom op, registered under `torch.ops.opforge`."""
    return TORCH.native(op, label)


def to_jax(op: Op, *, label: str = "") -> Callable[..., Any]:
    """The op as a function that always returns JAX arrays."""
    return JAX.native(op, label)


def to_tensorflow(op: Op, *, label: str = "") -> Callable[..., Any]:
    """The op as a function that always returns TensorFlow tensors."""
    return TENSORFLOW.native(op, label)
