"""Runs a kernel without the dispatcher, whenever that would do nothing but run the kernel.

The trip through it costs several times as much as a small op.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import profiler
from torch.overrides import has_torch_function

from opforge.bridges.routes import Route, is_deploying
from opforge.bridges.torch import layouts
from opforge.bridges.torch import native as twins
from opforge.bridges.torch.custom_op import TorchOp
from opforge.bridges.torch.library import ON_CPU
from opforge.bridges.torch.modes import may_be_in_forward_mode
from opforge.bridges.torch.private import (
    count_dispatch_modes,
    is_autocasting,
    is_functional,
    is_profiling,
    is_profiling_thread,
    is_tracing,
    never_compiled,
)
from opforge.bridges.torch.tensors import (
    from_array,
    from_result,
    is_dense,
    settled,
    to_read_only_array,
)
from opforge.core.call import BoundCall
from opforge.core.eager import by_arg
from opforge.core.handlers import Prepared
from opforge.core.op import Op
from opforge.core.results import namer, packager
from opforge.data.libraries import CPU, NUMPY
from opforge.errors import DispatchError, KernelError
from opforge.support.codegen import Function
from opforge.support.scope import contained

PLAIN_TYPES = frozenset({torch.Tensor, torch.nn.Parameter})

_is_contiguous = torch.Tensor.is_contiguous

key_of = operator.attrgetter("dtype", "is_cpu", "requires_grad", "layout", "is_nested")


def is_plain(value: Any) -> bool:
    return type(value) in PLAIN_TYPES and value.is_cpu and is_dense(value)


def prepare(
    native: TorchOp, call: BoundCall, inputs: Sequence[Any], dispatch: Prepared
) -> Prepared:
    """For plain inputs. A call that anything in PyTorch is waiting for goes to `dispatch`."""
    if native.results_vary or not inputs or _may_change_library(call.op):
        return dispatch
    binding, definition = call.binding, native.definition
    try:
        route = _usual_route(call)
        is_followed = route.is_followed and not (
            binding.host_inputs or binding.op_def.not_differentiable
        )
        compute = _as_is(call) if is_followed else _hidden(route)
    except DispatchError:  # PyTorch may have a kernel, or need none
        return dispatch
    if is_followed and definition.has_other_kernels():
        return dispatch
    has_python_kernels, layout = definition.has_python_kernels, binding.inputs
    requires_grad, keeps_tensors = any(x.requires_grad for x in inputs), not route.obstacle
    has_models = any(layouts.namesakes(call)) and not twins.serves_eagerly(route)
    given = operator.itemgetter(slice(len(layout.args)))
    tensors_in = given if layout.is_flat else lambda args: layout.spread(given(args))

    @never_compiled
    def run(*args: Any) -> Any:
        if is_followed:  # any other mode or transform can follow the kernel's own ops
            is_awaited = has_python_kernels() or is_autocasting() or is_tracing()
        else:
            is_awaited = (
                (requires_grad and torch.is_grad_enabled())
                or count_dispatch_modes()
                or has_torch_function(args)
                or may_be_in_forward_mode()  # or in any transform of `torch.func`
                or is_tracing()
                or is_profiling(profiler)
                or is_profiling_thread()
                or is_deploying.get()
                or definition.has_other_kernels()
                or True in map(is_functional, tensors_in(args))
                or (has_models and False in map(_is_contiguous, tensors_in(args)))
                or ((keeps_tensors or definition.autocast_rules) and is_autocasting())
            )
        if not is_awaited:
            try:
                return compute(*args)
            except KernelError:
                raise
            except (TypeError, ValueError, RuntimeError, DispatchError):
                pass  # the call is invalid, or a tensor has outlived a transform
        return dispatch(*args)

    return run


def _may_change_library(op: Op) -> bool:
    """Calls that differ only in their numbers share what is prepared."""
    has_others = any(kernel.options.library != NUMPY for kernel in op.kernels)
    return has_others and not op.kernel_table.deciding_attrs.isdisjoint(op.binder.numbers)


@contained
def _usual_route(call: BoundCall) -> Route:
    """What is prepared inside `deployable` also serves the calls after it."""
    is_deploying.set(False)
    return Route.of(call, ON_CPU, is_tracing=False)


def _as_is(call: BoundCall) -> Function:
    """The kernel on the caller's very tensors, for autograd to follow."""
    readers = [None] * len(call.binding.inputs.args)
    return call.prepare_kernel(ON_CPU, readers, namer(call.binding.op_def))


def _hidden(route: Route) -> Function:
    """The kernel as the op would run it."""
    call, layout, hosts = route.call, route.call.binding.inputs, route.call.binding.host_inputs
    if twins.serves_eagerly(route):
        return twins.prepare(route)
    if route.obstacle:
        readers = by_arg(layout, [to_read_only_array] * layout.count)
        finish = _finisher(call, from_result, from_array)
        return call.prepare_kernel(CPU, readers, finish, None, route.caller)
    readers = by_arg(
        layout, [to_read_only_array if i in hosts else _bare for i in range(layout.count)]
    )
    return call.prepare_kernel(ON_CPU, readers, _finisher(call, settled, settled))


def _bare(tensor: torch.Tensor) -> torch.Tensor:
    tensor.data_ptr()  # it raises for a tensor that has outlived a transform
    return tensor.detach()


def _finisher(call: BoundCall, for_output: Function, for_residual: Function) -> Function:
    binding, package = call.binding, packager(call.binding)
    if binding.outputs.is_single:
        return for_output
    count, unpack = binding.visible.count, binding.outputs.unpack
    converters = [for_output] * count + [for_residual] * (binding.outputs.count - count)
    return lambda result: package(list(map(operator.call, converters, unpack(result))))
