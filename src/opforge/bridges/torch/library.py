"""PyTorch's tensors, as kernels get them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from attrs import field, frozen

from opforge.bridges.torch import native, private, tensors
from opforge.bridges.torch.namespace import namespace_on
from opforge.data import dtypes
from opforge.data.dtypes import DType
from opforge.data.frameworks import Framework
from opforge.data.libraries import CPU, Library

_STORAGE_ONLY = {dtypes.BY_NAME[name] for name in ("uint16", "uint32", "uint64")}


def _may_share_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    try:
        return a.untyped_storage() is b.untyped_storage()
    except (NotImplementedError, RuntimeError):  # what torch.func wraps has no storage of its own
        inner = [torch.func.debug_unwrap(x) for x in (a, b)]
        return (inner[0] is a and inner[1] is b) or _may_share_memory(*inner)


@frozen(eq=False, repr=False)
class Torch(Framework):
    place: torch.device = field(kw_only=True)

    def dtype_of(self, array: torch.Tensor) -> DType:
        return tensors.own_type(array.dtype)

    def dims_of(self, array: torch.Tensor) -> tuple[Any, ...]:
        return tensors.comparable(array.shape)

    def holds(self, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.device.type == self.name

    def native(self, dtype: DType) -> Any:
        return tensors.torch_type(dtype)

    def computes_in(self, dtype: DType) -> bool:
        return dtype not in _STORAGE_ONLY and Framework.computes_in(self, dtype)

    def linking_obstacle(self, call: Any, *, is_saved: bool) -> str:
        return native.obstacle(call, is_saved=is_saved)

    def copy(self, array: Any) -> Any:
        return array.clone()

    def contiguous(self, array: Any) -> Any:
        return array.resolve_conj().resolve_neg().contiguous()

    def stop_gradient(self, tensor: Any) -> Any:
        return tensor.detach()

    def without_autocast(self) -> AbstractContextManager[Any]:
        """It would change the dtypes that an op declares."""
        is_on = torch.amp.is_autocast_available(self.name) and torch.is_autocast_enabled(self.name)
        return torch.autocast(self.name, enabled=False) if is_on else nullcontext()

    def for_guests(self, types: Sequence[DType]) -> AbstractContextManager[Any]:
        return self.without_autocast()

    def borrow(self, array: Any, owner: Library) -> Any:
        return tensors.view_of(array) if owner is CPU else torch.from_dlpack(array)

    def hand_over(self, tensor: Any, owner: Library) -> Any:
        tensor = tensors.settled(tensor)
        return tensors.to_array(tensor) if owner is CPU else owner.namespace.from_dlpack(tensor)


def on(device: str | torch.device) -> Torch:
    return _on(torch.device(device))


@functools.cache
def _on(place: torch.device) -> Torch:
    return Torch(
        place.type,
        torch.Tensor,
        namespace_on(place),
        lambda array: tensors.from_array(array).to(place),
        tensors.to_array,
        may_share_memory=_may_share_memory,
        framework="torch",
        signals=(torch.OutOfMemoryError, private.RecomputedEnough),
        place=place,
    )


ON_CPU = on("cpu")


def library_of(inputs: Sequence[Any]) -> Torch:
    """Scalars, axes and sizes may be on the CPU beside tensors that are elsewhere."""
    for x in inputs:
        if isinstance(x, torch.Tensor) and not x.is_cpu:
            return _on(x.device)
    return ON_CPU
