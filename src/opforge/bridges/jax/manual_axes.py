"""Inside `shard_map`, a value's type says along which axes of the mesh it varies."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import jax

from opforge.core.call import BoundCall
from opforge.core.handlers import outlined
from opforge.errors import ValidationError


def varying_axes(call: BoundCall, inputs: Sequence[Any], mesh: Any) -> frozenset[Any]:
    """The axes of the mesh along which the outputs may differ from one device to the next."""
    for name, x in zip(call.binding.inputs.names, inputs, strict=True):
        if x.manual_axis_type.unreduced:
            raise ValidationError(
                f"input {name} is unreduced, so each device has only a term of it. "
                "Add the terms up with jax.lax.psum first"
            ).blame(call.op.name)
    if call.has_effects:
        # Each device makes a call of its own. Only a trace tells whether check_vma is on.
        inputs = jax.make_jaxpr(lambda: vary(0, mesh.manual_axes))().out_avals
    states = [x.manual_axis_type for x in inputs]
    return frozenset(axis for state in states for axis in state.varying | state.reduced)


def vary(value: Any, axes: Iterable[Any]) -> Any:
    """The value, typed as varying along these axes too. JAX sums its gradient over new ones."""
    for axis in sorted(axes, key=str):  # every process must compile the same program
        if axis not in jax.typeof(value).manual_axis_type.varying:
            value = jax.lax.pcast(value, (axis,), to="varying")
    return value


def vary_like(model: Any, values: Iterable[Any]) -> list[Any]:
    axes = jax.typeof(model).manual_axis_type.varying
    return [vary(value, axes) for value in values]


def zeros_of(type_: Any, change: int = 0) -> Any:
    zeros = jax.numpy.zeros(outlined(type_.shape, change), type_.dtype)
    return vary(zeros, type_.manual_axis_type.varying)
