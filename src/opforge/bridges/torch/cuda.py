"""Runs a `cuda` kernel on PyTorch's CUDA tensors, over the same memory and on the same stream."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Sequence
from typing import Any

import torch

from opforge.bridges.torch.tensors import to_array
from opforge.core.call import BoundCall
from opforge.core.derived_ops import Mode, fused
from opforge.core.op import Op
from opforge.data import cuda
from opforge.data.libraries import NUMPY, Library, get_device
from opforge.dispatch.options import ARRAY_API
from opforge.errors import DeviceMismatchError
from opforge.graph.placing import can_run
from opforge.support.messages import listing


def gpu_of(inputs: Sequence[Any]) -> torch.device | None:
    """The GPU that a call's tensors are on, if any."""
    for x in inputs:
        if isinstance(x, torch.Tensor) and x.is_cuda:
            return x.device
    return None


def require_one_device(call: BoundCall, inputs: Sequence[Any], gpu: torch.device) -> None:
    """As for PyTorch's own ops, scalars may be on the CPU. So may axes and sizes."""
    binding = call.binding
    placed = {
        x.device: name
        for position, (name, x) in enumerate(zip(binding.inputs.names, inputs, strict=True))
        if isinstance(x, torch.Tensor)
        and not (x.is_cpu and (x.ndim == 0 or position in binding.host_inputs))
    }
    if placed.keys() != {gpu}:
        places = listing(f"{name} is on {device}" for device, name in placed.items())
        raise DeviceMismatchError(f"needs its inputs on one device, but {places}")


def may_use_host(op: Op, label: str) -> bool:
    """Whether some call on CUDA tensors may do work that a CUDA graph cannot replay."""
    op_def, mode = op.op_def, Mode.of(op.name)
    is_fused = op.parent and op.parent.memo.get((fused, mode)) is op  # its rule may call any op
    if op_def.has_effects or op_def.has_refs or op_def.data_sizes or is_fused:
        return True
    return not any(
        (x.library in ("torch", ARRAY_API) or (x.library, x.device) == (NUMPY, cuda.NAME))
        and x.device in (None, cuda.NAME)
        and x.label == label
        and not (x.host_outputs or x.constraints.narrowing(op_def))
        for x in (kernel.options for kernel in op.kernels)
    )


def has_kernel(call: BoundCall) -> bool:
    """If not, the tensors are copied to the host for the CPU's kernel."""
    op, binding, label = call.op, call.binding, call.label
    # The standard kernels come with CuPy. A user's own is there before, and is never passed over.
    places = [(kernel.options.library, kernel.options.device) for kernel in op.kernels]
    is_wanted = _has_cupy() or (NUMPY, cuda.NAME) in places
    if not is_wanted or binding.ref_inputs:
        return False
    return can_run(op, binding, label, get_device(cuda.NAME))


@functools.cache
def _has_cupy() -> bool:
    return importlib.util.find_spec("cupy") is not None


def compute(call: BoundCall, inputs: Sequence[torch.Tensor], gpu: torch.device) -> list[Any]:
    """Both libraries queue their work on PyTorch's current stream, so neither has to wait."""
    device = get_device(cuda.NAME)
    cupy = device.namespace
    with (
        torch.cuda.device(gpu),  # PyTorch exports only from its current device
        cupy.cuda.Device(gpu.index),
        cupy.cuda.Stream.from_external(torch.cuda.current_stream(gpu)),
    ):
        arrays = [
            to_array(x) if position in call.binding.host_inputs else _lend(x.to(gpu), device)
            for position, x in enumerate(inputs)
        ]
        return [_adopt(array, device) for array in call.compute(arrays, device)]


def _lend(tensor: torch.Tensor, device: Library) -> Any:
    """DLPack carries neither a gradient nor a pending conjugation or negation."""
    return device.namespace.from_dlpack(tensor.detach().resolve_conj().resolve_neg())


def _adopt(array: Any, device: Library) -> torch.Tensor:
    if not isinstance(array, device.array_type):  # the kernel has host outputs
        array = device.from_numpy(array)
    return torch.from_dlpack(device.namespace.asarray(array, order="C"))
