"""Refuses the transforms that would change how often a `.stateful()` op runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from opforge.bridges.torch import private
from opforge.bridges.torch.schema import Schema
from opforge.core.op import Op
from opforge.errors import ValidationError

_VMAP_MODE = torch.DispatchKeySet(torch.DispatchKey.FuncTorchVmapMode)


def results_vary(op: Op) -> bool:
    """Whether equal inputs may give other outputs. A Ref's state is in plain sight."""
    op_def = op.op_def
    return bool(op_def.is_stateful and op_def.outputs and not op_def.has_refs and not op.parent)


def check_randomness(overload: Any, schema: Schema, args: Sequence[Any]) -> Any:
    """Unlike a batching rule, this kernel also sees the calls in which nothing is mapped."""
    call, inputs = schema.read(args)
    vmap = private.current_transform()
    is_mapped = any(private.level_of(x) == vmap.level() for x in inputs)
    runs, fitting = ("for each element", "different") if is_mapped else ("once", "same")
    if vmap.randomness() != fitting:
        raise ValidationError(
            f"the op is stateful, and with {'an' if is_mapped else 'no'} input mapped it runs "
            f"{runs}. So vmap needs randomness={fitting!r}, not {vmap.randomness()!r}"
        ).blame(call.op.name)
    with torch.ExcludeDispatchKeyGuard(_VMAP_MODE):
        return overload(*args)


def refuse_recomputation(op: Op) -> None:
    if private.is_recomputing() and torch.is_grad_enabled():
        raise ValidationError(
            "the op is stateful, so running it again for torch.utils.checkpoint could give a "
            "wrong gradient. Call it outside the checkpointed function"
        ).blame(op.name)
