"""Runs a kernel without the dispatcher, whenever that would do nothing but run the kernel.

The trip through it costs several times as much as a small op.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import profiler
from torch.jit import is_tracing
from torch.overrides import has_torch_function

from opforge.bridges.torch.autograd import may_be_in_forward_mode
from opforge.bridges.torch.custom_op import TorchOp
from opforge.bridges.torch.private import (
    count_dispatch_modes,
    is_functional,
    is_profiling,
    is_profiling_thread,
    never_compiled,
)
from opforge.bridges.torch.tensors import from_array, own_type, to_array
from opforge.core import results
from opforge.core.call import BoundCall
from opforge.core.handlers import Prepared
from opforge.data.libraries import CPU
from opforge.errors import DispatchError, KernelError
from opforge.support.codegen import Function

PLAIN_TYPES = frozenset({torch.Tensor, torch.nn.Parameter})


def key_of(tensor: torch.Tensor) -> Hashable:
    return tensor.dtype, tensor.is_cpu, tensor.requires_grad, is_functional(tensor)


def is_plain(value: Any) -> bool:
    return type(value) in PLAIN_TYPES and value.is_cpu and not is_functional(value)


def prepare(
    native: TorchOp, call: BoundCall, inputs: Sequence[Any], dispatch: Prepared
) -> Prepared:
    """For plain inputs. A call that anything in PyTorch is waiting for goes to `dispatch`."""
    binding = call.binding
    if native.results_vary or not inputs:
        return dispatch
    readers = [None if arg is None else _reader(arg) for arg in binding.inputs.group(inputs)]
    try:
        compute = call.prepare_kernel(CPU, readers, _finisher(call))
    except DispatchError:  # PyTorch may have a kernel, or need none
        return dispatch
    requires_grad = any(tensor.requires_grad for tensor in inputs)
    has_other_kernels = native.definition.has_other_kernels

    @never_compiled
    def run(*args: Any) -> Any:
        if not (
            (requires_grad and torch.is_grad_enabled())
            or count_dispatch_modes()
            or has_torch_function(args)
            or may_be_in_forward_mode()  # or in any transform of `torch.func`
            or is_tracing()
            or is_profiling(profiler)
            or is_profiling_thread()
            or has_other_kernels()  # an autocast rule is one too
        ):
            try:
                return compute(*args)
            except KernelError:
                raise
            except (TypeError, RuntimeError, DispatchError):
                pass  # the call is invalid, or a tensor is sparse, batched or a lazy view
        return dispatch(*args)

    return run


def _reader(arg: Any) -> Function:
    if isinstance(arg, list):
        return lambda tensors: list(map(to_array, tensors))
    read: Function = torch.Tensor.numpy if hasattr(np, own_type(arg.dtype).name) else to_array
    return read


def _finisher(call: BoundCall) -> Function:
    binding, package = call.binding, results.packager(call.binding)
    if binding.outputs.is_single:
        return from_array
    return lambda result: package(list(map(from_array, binding.outputs.unpack(result))))
