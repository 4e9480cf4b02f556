"""A compiled kernel as a custom call of XLA."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax

from opforge.bridges.jax import private
from opforge.bridges.jax.kernel import Kernel
from opforge.bridges.jax.library import library_of
from opforge.bridges.jax.partitioning import can_partition, lower_on_shards
from opforge.bridges.routes import Route
from opforge.bridges.sharding import splits_of
from opforge.dispatch.selection import DEPLOYING
from opforge.errors import DispatchError
from opforge.native import xla
from opforge.native.calling import check_derived, ranks_of
from opforge.support.forks import new_lock

_TARGET = "opforge"
_lock = new_lock()


def is_native(kernel: Kernel, context: Any) -> bool:
    """Whether the program that is being lowered is to call the kernel's machine code."""
    if not _route(kernel).is_native:
        return False
    if private.is_for_export(context):
        raise DispatchError(
            "cannot be saved: an artefact of jax.export cannot hold a compiled kernel. Save the "
            f"model inside `with of.deployable():`, and {DEPLOYING} if it has neither"
        ).blame(kernel.call.op.name)
    return private.platforms_of(context) == ("cpu",)


def lower_native(context: Any, *inputs: Any, kernel: Kernel) -> Any:
    """XLA gathers the inputs of a custom call, unless it is told how to split them."""
    run = functools.partial(custom_call, kernel)
    dims = [x.shape for x in context.avals_in]
    if can_partition(context) and (splits := splits_of(kernel.call, dims)):
        return lower_on_shards(context, inputs, splits, run)
    return private.lower_fun(run)(context, *inputs)


def custom_call(kernel: Kernel, *inputs: Any) -> list[Any]:
    pairs = zip(inputs, kernel.call.binding.input_types, strict=True)
    with private.enable_x64():  # JAX may have narrowed an axis or a size
        exact = [x if x.dtype == dtype.numpy else x.astype(dtype.numpy) for x, dtype in pairs]
        outputs: list[Any] = _custom_call_p.bind(*exact, kernel=kernel)
    return outputs


def _route(kernel: Kernel) -> Route:
    return Route.of(kernel.call, library_of(), is_tracing=True)


_custom_call_p = private.new_primitive("opforge_custom_call")


@_custom_call_p.def_abstract_eval
def _infer(*inputs: Any, kernel: Kernel) -> Sequence[Any]:
    return kernel.types_for(inputs)


def _lower(context: Any, *inputs: Any, kernel: Kernel) -> Any:
    route, binding = _route(kernel), kernel.call.binding
    assert route.kernel
    with route.compiling():
        ranks = ranks_of(binding, [x.ndim for x in (*context.avals_in, *context.avals_out)])
        entry = route.kernel.implementation.entry(binding.attrs, ranks)
        if origins := entry.signature.origins:
            check_derived(origins, binding, binding.inputs.group(context.avals_in))
        with _lock:
            handler = _handler()
        plan = handler.plan(entry, binding)
    subject = f"{kernel.call.op.name}: kernel {route.kernel.name}"
    return jax.ffi.ffi_lowering(_TARGET)(context, *inputs, plan=plan, subject=subject)


private.set_lowering(_custom_call_p, _lower)


@functools.cache
def _handler() -> xla.Handler:
    handler = xla.Handler(jax.ffi.include_dir())
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(handler.function), platform="cpu")
    return handler
