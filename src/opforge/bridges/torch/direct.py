"""Runs a kernel without the dispatcher, whenever that would do nothing but run the kernel.

The trip through it costs several times as much as a small op.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch.overrides import has_torch_function

from opforge.bridges.torch import private
from opforge.bridges.torch.autograd import may_be_in_forward_mode
from opforge.bridges.torch.custom_op import TorchOp
from opforge.bridges.torch.tensors import from_array, to_array
from opforge.core import results
from opforge.core.call import BoundCall
from opforge.core.handlers import Prepared
from opforge.data.libraries import CPU
from opforge.errors import DispatchError
from opforge.support.codegen import compose

PLAIN_TYPES = frozenset({torch.Tensor, torch.nn.Parameter})


def _keys(*names: str) -> int:
    sets = (torch.DispatchKeySet(getattr(torch.DispatchKey, name)) for name in names)
    return int(functools.reduce(torch.DispatchKeySet.__or__, sets).raw_repr())


# The second of each is that of inference mode.
_PLAIN_TENSOR = (
    _keys("CPU", "AutocastCPU", "ADInplaceOrView", "AutogradCPU"),
    _keys("CPU", "AutocastCPU"),
)
_PLAIN_THREAD = _keys("BackendSelect", "ADInplaceOrView"), _keys("BackendSelect")


def key_of(tensor: torch.Tensor) -> Hashable:
    return tensor.dtype, tensor.requires_grad, private.keys_of_tensor(tensor).raw_repr()


def is_plain(value: Any) -> bool:
    """Whether it is a dense CPU tensor, and no subclass, wrapper or lazy view."""
    return type(value) in PLAIN_TYPES and private.keys_of_tensor(value).raw_repr() in _PLAIN_TENSOR


def prepare(
    native: TorchOp, call: BoundCall, inputs: Sequence[Any], dispatch: Prepared
) -> Prepared:
    """For plain inputs. A call that anything in PyTorch is waiting for goes to `dispatch`."""
    binding = call.binding
    if native.results_vary or not inputs:
        return dispatch
    try:
        launch = call.op.launcher(binding, CPU, call.label).prepare()
    except DispatchError:  # PyTorch may have a kernel, or need none
        return dispatch
    readers = [to_array if n is None else _to_arrays for n in binding.inputs.lengths]
    compute = compose(_finisher(call), launch, readers)
    requires_grad = any(tensor.requires_grad for tensor in inputs)
    has_other_kernels = native.definition.has_other_kernels

    @private.never_compiled
    def run(*args: Any) -> Any:
        if (
            (requires_grad and torch.is_grad_enabled())
            or private.keys_of_thread().raw_repr() not in _PLAIN_THREAD  # modes and tracers
            or has_torch_function(args)
            or may_be_in_forward_mode()
            or private.is_profiling()
            or torch.is_autocast_enabled("cpu")
            or has_other_kernels()
        ):
            return dispatch(*args)
        return compute(*args)

    return run


def _to_arrays(tensors: Sequence[torch.Tensor]) -> list[Any]:
    return list(map(to_array, tensors))


def _finisher(call: BoundCall) -> Prepared:
    binding, package = call.binding, results.packager(call.binding)
    if binding.outputs.is_single:
        (dtype,) = binding.output_types
        return lambda array: from_array(array, dtype)
    unpack = binding.outputs.unpack
    return lambda result: package(list(map(from_array, unpack(result), binding.output_types)))
