"""An op as an op of PyTorch, JAX or TensorFlow.

Calling an op on a framework's tensors, or on Dask arrays, needs nothing from here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opforge.bridges.frameworks import JAX, TENSORFLOW, TORCH
from opforge.core.op import Op

__all__ = ["to_jax", "to_tensorflow", "to_torch"]


def to_torch(op: Op, *, label: str = "") -> Callable[..., Any]:
    """The op as a PyTorch custom op, registered under `torch.ops.opforge`."""
    return TORCH.native(op, label)


def _to_torch_when_compiled(op: Op, *, label: str = "") -> Callable[..., Any]:
    from opforge.bridges.torch.compiling import traced_to_torch  # PyTorch is there by now

    return traced_to_torch(op, label)


vars(to_torch)["_torchdynamo_inline"] = _to_torch_when_compiled


def to_jax(op: Op, *, label: str = "") -> Callable[..., Any]:
    """The op as a function that always returns JAX arrays."""
    return JAX.native(op, label)


def to_tensorflow(op: Op, *, label: str = "") -> Callable[..., Any]:
    """The op as a function that always returns TensorFlow tensors."""
    return TENSORFLOW.native(op, label)
