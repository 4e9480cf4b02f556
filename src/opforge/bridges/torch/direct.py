"""Runs a kernel without the dispatcher, whenever that would do nothing but run the kernel.

The trip through it costs several times as much as a small op.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import is_autocast_enabled
from torch.autograd import profiler
from torch.jit import is_tracing
from torch.overrides import has_torch_function

from opforge.bridges.routes import Route, is_deploying
from opforge.bridges.torch.autograd import may_be_in_forward_mode
from opforge.bridges.torch.custom_op import TorchOp
from opforge.bridges.torch.library import ON_CPU
from opforge.bridges.torch.private import (
    count_dispatch_modes,
    is_functional,
    is_profiling,
    is_profiling_thread,
    never_compiled,
)
from opforge.bridges.torch.tensors import from_array, own_type, settled, to_array
from opforge.core.call import BoundCall
from opforge.core.eager import by_arg
from opforge.core.handlers import Prepared
from opforge.core.results import namer, packager
from opforge.data.libraries import CPU
from opforge.errors import DispatchError, KernelError
from opforge.support.codegen import Function
from opforge.support.scope import contained

PLAIN_TYPES = frozenset({torch.Tensor, torch.nn.Parameter})


key_of = operator.attrgetter("dtype", "is_cpu", "requires_grad")


def is_plain(value: Any) -> bool:
    return type(value) in PLAIN_TYPES and value.is_cpu


def prepare(
    native: TorchOp, call: BoundCall, inputs: Sequence[Any], dispatch: Prepared
) -> Prepared:
    """For plain inputs. A call that anything in PyTorch is waiting for goes to `dispatch`."""
    if native.results_vary or not inputs:
        return dispatch
    try:
        route = _usual_route(call)
        compute = _compute(route, inputs)
    except DispatchError:  # PyTorch may have a kernel, or need none
        return dispatch
    requires_grad = any(tensor.requires_grad for tensor in inputs)
    definition, is_followed = native.definition, _is_plainly_followed(route)
    if is_followed and definition.has_other_kernels():
        return dispatch

    layout, count = call.binding.inputs, len(call.binding.inputs.args)
    has_python_kernels, heeds_autocast = definition.has_python_kernels, _keeps_tensors(route)

    def is_awaited(args: Sequence[Any]) -> Any:
        return (
            (requires_grad and torch.is_grad_enabled())
            or count_dispatch_modes()
            or has_torch_function(args)
            or may_be_in_forward_mode()  # or in any transform of `torch.func`
            or is_tracing()
            or is_profiling(profiler)
            or is_profiling_thread()
            or is_deploying.get()
            or definition.has_other_kernels()  # an autocast rule is one too
            or any(
                map(is_functional, args[:count] if layout.is_flat else layout.spread(args[:count]))
            )
        )

    @never_compiled
    def run(*args: Any) -> Any:
        is_wanted = has_python_kernels() if is_followed else is_awaited(args)
        if not (is_wanted or (heeds_autocast and is_autocast_enabled("cpu"))):
            try:
                return compute(*args)
            except KernelError:
                raise
            except (TypeError, RuntimeError, DispatchError):
                pass  # the call is invalid, or a tensor is sparse, batched or a lazy view
        return dispatch(*args)

    return run


@contained
def _usual_route(call: BoundCall) -> Route:
    """What is prepared inside `deployable` also serves the calls after it."""
    is_deploying.set(False)
    return Route.of(call, ON_CPU, is_tracing=False)


def _is_plainly_followed(route: Route) -> bool:
    """PyTorch then sees the kernel's own ops, in whatever mode it is."""
    binding = route.call.binding
    is_plain = not (binding.host_inputs or binding.op_def.not_differentiable)
    return is_plain and _keeps_tensors(route) and route.is_followed


def _keeps_tensors(route: Route) -> bool:
    """Whatever the values of the op's numbers."""
    op = route.call.op
    return not route.obstacle and op.kernel_table.deciding_attrs.isdisjoint(op.binder.numbers)


def _compute(route: Route, inputs: Sequence[torch.Tensor]) -> Function:
    call, layout = route.call, route.call.binding.inputs
    if _is_plainly_followed(route):
        return call.prepare_kernel(ON_CPU, [None] * len(layout.args), namer(call.binding.op_def))
    if not _keeps_tensors(route):
        readers = by_arg(layout, list(map(_reader, inputs)))
        return call.prepare_kernel(CPU, readers, _finisher(call, from_array), None, route.caller)
    hosts = call.binding.host_inputs
    readers = by_arg(layout, [_reader(x) if i in hosts else _dense for i, x in enumerate(inputs)])
    return call.prepare_kernel(ON_CPU, readers, _finisher(call, settled))


def _reader(tensor: torch.Tensor) -> Function:
    read: Function = torch.Tensor.numpy if hasattr(np, own_type(tensor.dtype).name) else to_array
    return read


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    tensor.data_ptr()  # it raises for a sparse tensor, and for one that has outlived a transform
    return tensor.detach()


def _finisher(call: BoundCall, convert: Function) -> Function:
    binding, package = call.binding, packager(call.binding)
    if binding.outputs.is_single:
        return convert
    return lambda result: package(list(map(convert, binding.outputs.unpack(result))))
