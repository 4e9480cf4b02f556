"""One primitive for a call of any op: how it runs and compiles."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from opforge.bridges.handler import tie_tickets
from opforge.bridges.jax import private
from opforge.bridges.jax.callbacks import Callback, lower_callback
from opforge.bridges.jax.explicit_axes import (
    automatically,
    call_shardings,
    mesh_of,
    run_automatically,
)
from opforge.bridges.jax.kernel import Kernel, run_as_declared
from opforge.bridges.jax.library import library_of
from opforge.bridges.jax.manual_axes import varying_axes
from opforge.bridges.jax.native import is_native, lower_native
from opforge.bridges.routes import Route, with_constants
from opforge.core.call import BoundCall
from opforge.data.arrays import Array

call_p = private.new_primitive("opforge")


@call_p.def_impl
def _run_now(*inputs: Any, kernel: Kernel) -> list[Any]:
    library = library_of(inputs)
    route = Route.of(with_constants(kernel.call, inputs, library), library, is_tracing=False)
    if not route.obstacle:
        return run_automatically(run_as_declared, route, inputs)
    arrays = Callback(kernel, route.caller)(*inputs)
    _debug(kernel.call, arrays)
    outputs = list(map(jax.device_put, arrays, _placements(kernel.call, inputs)))
    tie_tickets(kernel.call, outputs, arrays)
    return outputs


def _placements(call: BoundCall, inputs: Sequence[Any]) -> list[Any]:
    """As for JAX's own ops, a result may move freely unless an input was put somewhere."""
    placed = (x.sharding for x in inputs if isinstance(x, jax.Array) and x.committed)
    sharding = next(placed, None)
    if isinstance(sharding, NamedSharding):
        given = [x if isinstance(x, jax.Array) else jax.typeof(x) for x in inputs]
        return call_shardings(call, given, sharding.mesh)
    devices = sharding.device_set if sharding else ()
    return [next(iter(devices)) if len(devices) == 1 else None] * len(call.binding.output_types)


def _debug(call: BoundCall, arrays: Sequence[Array]) -> None:
    """JAX looks for these only in what it has computed itself."""
    for is_on, name, test in (
        (jax.debug_nans.value, "nan", np.isnan),
        (jax.debug_infs.value, "inf", np.isinf),
    ):
        pairs = zip(arrays, call.binding.output_types, strict=True) if is_on else ()
        if any(dtype.kind in ("float", "complex") and test(y).any() for y, dtype in pairs):
            raise FloatingPointError(f"invalid value ({name}) encountered in {call.op.name}")


@call_p.def_effectful_abstract_eval
def infer(*inputs: Any, kernel: Kernel) -> tuple[list[Any], Any]:
    if kernel.is_deployed:
        Route.of(kernel.call, library_of(), is_tracing=True).require_no_python()
    effects = _ordered_effects() if kernel.call.has_effects else frozenset()
    types = kernel.types_for(inputs)
    if not (mesh := mesh_of(inputs)).empty:
        pairs = zip(types, call_shardings(kernel.call, inputs, mesh), strict=True)
        types = [y.update(sharding=sharding) for y, sharding in pairs]
    if mesh.manual_axes:  # inside shard_map
        varying = varying_axes(kernel.call, inputs, mesh)
        types = [private.varying_type(y, varying) for y in types]
    return types, effects


@functools.cache
def _ordered_effects() -> Any:
    return jax.make_jaxpr(lambda: private.io_callback(lambda: None, None, ordered=True))().effects


def _lower(context: Any, *inputs: Any, kernel: Kernel) -> Any:
    def run(*values: Any) -> Any:
        return kernel(*values) or _opaque_p.bind(*values, kernel=kernel)

    def shardings(mesh: Any) -> list[Any]:
        return [y.sharding for y in context.avals_out]

    return private.lower_fun(lambda *x: automatically(run, x, shardings))(context, *inputs)


def _lower_opaque(context: Any, *inputs: Any, kernel: Kernel) -> Any:
    lower = lower_native if is_native(kernel, context) else lower_callback
    return lower(context, *inputs, kernel=kernel)


private.set_lowering(call_p, _lower)

# A call whose kernel has turned out not to be traceable.
_opaque_p = private.new_primitive("opforge_opaque")
_opaque_p.def_effectful_abstract_eval(infer)
private.set_lowering(_opaque_p, _lower_opaque)
