"""PyTorch's tensors as ndarrays and back, over the same memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import to_dlpack

from opforge.bridges.torch import private
from opforge.core.call import BoundCall
from opforge.data import dtypes
from opforge.data.arrays import Array, dtype_of
from opforge.data.dtypes import DType
from opforge.errors import ValidationError
from opforge.support.caching import ByType
from opforge.support.classes import derives_from

private.require_all()  # every way into the bridge comes by here

_NUMPY_KINDS = ("bool", "int", "float", "complex")
_FROM_ML_DTYPES = 2  # what NumPy calls a user-defined dtype
ALIGNMENT = 16  # what compiled code assumes of an op's outputs
_TOO_LARGE_TO_COPY = 64 * 2**20

# PyTorch's types of fewer than 8 bits are placeholders, or are packed in pairs.
_TORCH_TYPES = {
    dtype: getattr(torch, dtype.name)
    for dtype in dtypes.ALL
    if dtype.kind in _NUMPY_KINDS and hasattr(torch, dtype.name)
    if not dtype.name.endswith(("int2", "int4"))
}
_OWN_TYPES = {theirs: ours for ours, theirs in _TORCH_TYPES.items()}
# The two libraries convert only NumPy's own types, so the others cross as integers.
_CARRIERS = {
    theirs: torch.int16 if theirs.itemsize == 2 else torch.int8
    for ours, theirs in _TORCH_TYPES.items()
    if not hasattr(np, ours.name)
}


def own_type(dtype: torch.dtype) -> DType:
    try:
        return _OWN_TYPES[dtype]
    except KeyError:
        raise ValidationError(f"tensors of dtype {dtype} are not supported") from None


def torch_type(dtype: DType) -> torch.dtype:
    try:
        return _TORCH_TYPES[dtype]
    except KeyError:
        raise ValidationError(f"PyTorch has no tensors of type {dtype}") from None


def to_array(tensor: torch.Tensor) -> Array:
    """A view of a CPU tensor, or a copy of any other.

    `Tensor.numpy` would leave the storage unresizable, and FSDP frees its weights by resizing.
    """
    dtype = own_type(tensor.dtype).numpy
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    if not _is_in_memory(tensor):
        tensor = torch.empty_like(tensor, device="cpu").copy_(tensor.detach())
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), False),
        "shape": tuple(tensor.shape),
        "strides": tuple([step * dtype.itemsize for step in tensor.stride()]),
        "typestr": f"V{dtype.itemsize}",
    }
    owner = SimpleNamespace(__array_interface__=interface, storage=tensor.untyped_storage())
    return np.asarray(owner).view(dtype)


def to_read_only_array(tensor: torch.Tensor) -> Array:
    """The same, and for NumPy's own types far quicker."""
    if tensor.dtype in _CARRIERS or not _is_in_memory(tensor):
        return to_array(tensor)
    export = _Export()
    export.tensor = tensor
    return np.from_dlpack(export)


class _Export:
    """A tensor's own `__dlpack__` takes longer than a small kernel."""

    __slots__ = ("tensor",)
    tensor: torch.Tensor

    def __dlpack__(self, **options: Any) -> Any:
        return to_dlpack(self.tensor)


def _is_in_memory(tensor: torch.Tensor) -> bool:
    """A lazy view has other values than its memory, and autograd's zeros have no memory."""
    return bool(tensor.is_cpu and tensor.data_ptr() and not (tensor.is_neg() or tensor.is_conj()))


def from_array(array: Array) -> torch.Tensor:
    """A contiguous tensor. It takes over the array's memory."""
    if array.base is not None or not array.flags.c_contiguous:
        is_usable = array.flags.c_contiguous and min(array.strides, default=0) >= 0
        if not is_usable or array.ctypes.data % ALIGNMENT:
            array = array.copy()
    if array.dtype.isbuiltin == _FROM_ML_DTYPES:
        carrier = torch.from_numpy(array.view(f"i{array.itemsize}"))
        return carrier.view(torch_type(dtype_of(array)))
    return torch.from_numpy(array)


def view_of(array: Array) -> torch.Tensor:
    """Over the same memory, read-only or not, wherever PyTorch can have the array's strides."""
    dtype = torch_type(dtype_of(array))
    if not array.flags.aligned or any(step < 0 or step % array.itemsize for step in array.strides):
        array = array.copy()
    if dtype in _CARRIERS:
        return torch.from_dlpack(array.view(f"i{array.itemsize}")).view(dtype)
    return torch.from_dlpack(array)


def with_strides(array: Array) -> torch.Tensor:
    return from_array(array) if array.flags.c_contiguous else view_of(array)


def from_result(array: Array, convert: Callable[[Array], torch.Tensor] = from_array) -> Any:
    """PyTorch can resize only the memory that it has allocated itself.

    A residual needs no copy, since no caller sees it. A ticket would not outlast one.
    """
    return convert(array).clone() if array.nbytes < _TOO_LARGE_TO_COPY else convert(array)


def settled(tensor: torch.Tensor, model: torch.Tensor | None = None) -> torch.Tensor:
    """A result in the form that the fake kernel promises: contiguous, or laid out as a model."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if model is None:
        tensor = tensor.contiguous()
    elif tensor.stride() != torch.empty_like(model, device="meta").stride():
        return torch.empty_like(model, dtype=tensor.dtype, device=tensor.device).copy_(tensor)
    is_placed = not tensor.storage_offset() and tensor.data_ptr() % ALIGNMENT == 0
    return tensor if is_placed else tensor.clone()


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def require_dense(call: BoundCall, inputs: Iterable[torch.Tensor]) -> None:
    for position, tensor in enumerate(inputs):
        if not is_dense(tensor):
            name = call.binding.inputs.names[position]
            problem = f"input {name}: sparse and nested tensors are not supported"
            raise ValidationError(problem).blame(call.op.name)


_IS_DISTRIBUTED = ByType(lambda cls: derives_from(cls, "torch.distributed.tensor.DTensor"))


def are_distributed(values: Iterable[Any]) -> bool:
    return True in map(_IS_DISTRIBUTED.__getitem__, map(type, values))


def comparable(shape: Iterable[Any]) -> tuple[Any, ...]:
    return tuple([None if depends_on_data(size) else size for size in shape])


def depends_on_data(size: object) -> bool:
    """Such a size cannot be compared with anything."""
    is_symbol = isinstance(size, torch.SymInt)
    return is_symbol and torch.fx.experimental.symbolic_shapes.has_free_unbacked_symbols(size)


def are_traced(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether a compiler is looking at these tensors, which then have no values."""
    return any(map(private.is_fake, tensors))
