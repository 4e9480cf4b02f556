"""An op as an op of PyTorch, JAX or TensorFlow.

Calling an op on a framework's tensors, or on Dask arrays, needs nothing from here.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from opforge.bridges.routes import deployment
from opforge.bridges.torch import private
from opforge.core import handlers, kinds
from opforge.core.op import Op
from opforge.core.registry import revision
from opforge.errors import ValidationError, require
from opforge.support.messages import brief

__all__ = ["to_jax", "to_tensorflow", "to_torch"]


def _to_torch_when_compiled(op: Op, *, label: str = "") -> Callable[..., Any]:
    from opforge.bridges.torch.compiling import traced_to_torch  # PyTorch is there by now

    return traced_to_torch(op, label)


@private.traced_as(_to_torch_when_compiled)
def to_torch(op: Op, *, label: str = "") -> Callable[..., Any]:
    """The op as a PyTorch custom op, registered under `torch.ops.opforge`."""
    return _native("torch", kinds.TORCH, op, label)


def to_jax(op: Op, *, label: str = "") -> Callable[..., Any]:
    """The op as a function that always returns JAX arrays."""
    return _native("jax", kinds.JAX, op, label)


def to_tensorflow(op: Op, *, label: str = "") -> Callable[..., Any]:
    """The op as a function that always returns TensorFlow tensors."""
    return _native("tensorflow", kinds.TENSORFLOW, op, label)


def _native(framework: str, kind: str, op: Op, label: str) -> Callable[..., Any]:
    if not isinstance(op, Op):
        raise ValidationError(f"to_{framework} takes an op, not {brief(op)}")
    op.using(label)  # checks the declaration and the label
    if not sys.modules.get(framework):  # every call of a compiled function comes by here
        require(framework, extra=framework)
    handler: Any = handlers.load(kind)
    native: Callable[..., Any] = handler.native(op, label)
    return native


def stand_in_for(op: Op, label: str = "") -> Callable[..., Any] | None:
    """What `torch.compile` traces in place of a handle. Every compiled call asks again."""
    state, key = (revision(), deployment()), (stand_in_for, label)
    if (known := op.memo.get(key)) and known[0] == state:
        return known[1]  # type: ignore[no-any-return]
    if "torch" not in sys.modules:  # other tools may ask too
        return None
    stand_in: Callable[..., Any] = to_torch(op, label=label).stand_in(for_handle=True)  # type: ignore[attr-defined]
    op.memo[key] = state, stand_in
    return stand_in
