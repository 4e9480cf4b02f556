"""PyTorch's tensors as ndarrays and back, over the same memory."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import torch

from opforge.bridges.torch import private
from opforge.data import dtypes
from opforge.data.arrays import Array, dtype_of
from opforge.data.dtypes import DType
from opforge.errors import ValidationError

_NUMPY_KINDS = ("bool", "int", "float", "complex")
_FROM_ML_DTYPES = 2  # what NumPy calls a user-defined dtype
ALIGNMENT = 16  # what compiled code assumes of an op's outputs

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
    """A view of a CPU tensor, or a copy of any other."""
    array: Array
    if carrier := _CARRIERS.get(tensor.dtype):
        array = tensor.detach().resolve_neg().view(carrier).numpy(force=True)
        return array.view(_OWN_TYPES[tensor.dtype].numpy)
    array = tensor.numpy(force=True)
    return array


def from_array(array: Array) -> torch.Tensor:
    """A contiguous tensor, as the fake kernel promises. It takes over the array's memory."""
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


def settled(tensor: torch.Tensor) -> torch.Tensor:
    """A kernel's result in the form that the fake kernel promises."""
    tensor = tensor.resolve_conj().resolve_neg().contiguous()
    is_placed = not tensor.storage_offset() and tensor.data_ptr() % ALIGNMENT == 0
    return (tensor if is_placed else tensor.clone()).detach()


def depends_on_data(size: object) -> bool:
    """Such a size cannot be compared with anything."""
    is_symbol = isinstance(size, torch.SymInt)
    return is_symbol and torch.fx.experimental.symbolic_shapes.has_free_unbacked_symbols(size)


def are_traced(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether a compiler is looking at these tensors, which then have no values."""
    return any(map(private.is_fake, tensors))
