"""How compiled code calls back a kernel that JAX cannot trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from attrs import frozen
from jax.sharding import PartitionSpec

from opforge.bridges.handler import needs_python, refuse_tickets
from opforge.bridges.jax import private
from opforge.bridges.jax.kernel import Kernel
from opforge.bridges.jax.library import library_of
from opforge.bridges.jax.partitioning import can_partition, lower_partitioned
from opforge.bridges.routes import Route
from opforge.bridges.sharding import splits_of
from opforge.data.arrays import Array
from opforge.data.libraries import CPU, Library
from opforge.errors import DispatchError, ValidationError
from opforge.releases import require_release


@frozen
class Callback:
    kernel: Kernel
    caller: Library

    @staticmethod
    def for_compiler(kernel: Kernel, context: Any) -> Callback:
        op, route = kernel.call.op, Route.of(kernel.call, library_of(), is_tracing=True)
        kernel.call.require_kernel(route.caller)
        if op.parent:
            refuse_tickets(op, "JAX's compiler")
        if private.is_for_export(context):
            raise DispatchError(needs_python("an artefact of jax.export", op.name)).blame(op.name)
        return Callback(kernel, route.caller)

    def __call__(self, *inputs: Any) -> list[Array]:
        call = self.kernel.call
        pairs = zip(inputs, call.binding.input_types, strict=True)
        return call.compute([np.asarray(x, dtype.numpy) for x, dtype in pairs], CPU, self.caller)


def lower_callback(context: Any, *inputs: Any, kernel: Kernel) -> Any:
    call, callback = kernel.call, Callback.for_compiler(kernel, context)
    if call.has_effects:
        private.require_ordered_callbacks(context, call.op.name)
    elif private.count_devices(context) == 1:
        return private.emit_callback(context, inputs, callback)
    elif can_partition(context) and (
        splits := splits_of(call, [x.shape for x in context.avals_in])
    ):
        return lower_partitioned(context, inputs, splits, callback, kernel.types_for)
    return private.lower_fun(lambda *x: _call_whole(callback, x))(context, *inputs)


def _call_whole(callback: Callback, inputs: Sequence[Any]) -> Any:
    """On one device, which gathers the inputs. Inside `shard_map`, on each."""
    call, mesh = callback.kernel.call, jax.sharding.get_abstract_mesh()
    if mesh.manual_axes and (others := set(mesh.axis_names) - set(mesh.manual_axes)):
        return _call_replicated(callback, inputs, others)
    types = callback.kernel.types_for(inputs)
    if call.has_effects:
        return private.io_callback(callback, types, *inputs, ordered=True)
    return jax.pure_callback(callback, types, *inputs)


def _call_replicated(callback: Callback, inputs: Sequence[Any], axes: set[Any]) -> Any:
    """JAX calls back only where every axis of the mesh is manual, or none is."""
    call = callback.kernel.call
    require_release("jax", "0.10.2", f"{call.op.name} in a shard_map over only some axes of a mesh")
    if call.has_effects:
        raise ValidationError(
            "an op with state needs a shard_map over every axis of the mesh, or each device "
            "that holds a copy of a shard would run it"
        ).blame(call.op.name)
    whole = {"in_specs": PartitionSpec(), "out_specs": PartitionSpec(), "check_vma": False}
    return jax.shard_map(lambda x: _call_whole(callback, x), axis_names=axes, **whole)(inputs)
