"""Inside `shard_map`, a value's type says along which axes of the mesh it varies."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import jax

from opforge.bridges.jax import private
from opforge.bridges.jax.explicit_axes import is_explicit, sharding_of
from opforge.core.call import BoundCall
from opforge.core.handlers import outlined
from opforge.errors import ValidationError


def varying_axes(call: BoundCall, inputs: Sequence[Any], mesh: Any) -> frozenset[Any]:
    """The axes of the mesh along which the outputs may differ from one device to the next."""
    for name, x in zip(call.binding.inputs.names, inputs, strict=True):
        if private.manual_axes(x).unreduced:
            raise ValidationError(
                f"input {name} is unreduced, so each device has only a term of it. "
                "Add the terms up with jax.lax.psum first"
            ).blame(call.op.name)
    if call.has_effects:
        # Each device makes a call of its own. Only a trace tells whether check_vma is on.
        inputs = jax.make_jaxpr(lambda: vary(0, mesh.manual_axes))().out_avals
    states = [private.manual_axes(x) for x in inputs]
    return frozenset(axis for state in states for axis in state.varying | state.reduced)


def vary(value: Any, axes: Iterable[Any]) -> Any:
    """The value, typed as varying along these axes too. JAX sums its gradient over new ones."""
    for axis in sorted(axes, key=str):  # every process must compile the same program
        if axis not in private.manual_axes(jax.typeof(value)).varying:
            value = private.vary(value, axis)
    return value


def vary_like(model: Any, values: Iterable[Any]) -> list[Any]:
    axes = private.manual_axes(jax.typeof(model)).varying
    return [vary(value, axes) for value in values]


def zeros_of(type_: Any, change: int = 0) -> Any:
    placed = (
        {"out_sharding": sharding_of(type_, change)} if is_explicit(type_.sharding.mesh) else {}
    )
    zeros = jax.numpy.zeros(outlined(type_.shape, change), type_.dtype, **placed)
    return vary(zeros, private.manual_axes(type_).varying)
