"""array-api-compat's namespace for PyTorch, mended where a kernel would differ from elsewhere."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

import numpy as np
import torch
from array_api_compat import torch as standard

from opforge.bridges.torch.modes import may_be_in_forward_mode
from opforge.bridges.torch.tensors import from_array
from opforge.releases import is_at_least
from opforge.support import trees
from opforge.support.classes import amended

_CREATING = ("arange", "empty", "eye", "full", "linspace", "ones", "zeros")
_SYMBOLS = torch.SymInt, torch.SymFloat
_CLAMP_SPLITS_TIES = is_at_least("torch", "2.14")


def namespace_on(place: torch.device) -> ModuleType:
    """A kernel need not pass a device to make an array beside its inputs."""
    creating = {name: getattr(standard, name) for name in _CREATING} | {"asarray": asarray}
    placed = {name: functools.partial(make, device=place) for name, make in creating.items()}
    mended = maximum, minimum, clip, floor_divide, take, take_along_axis
    return amended(standard, **placed, **{function.__name__: function for function in mended})


def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Any:
    """PyTorch's own would make constants of tensors in a list, and of symbolic sizes."""
    if isinstance(obj, _SYMBOLS):
        usual = torch.int64 if isinstance(obj, torch.SymInt) else None
        return torch.full((), obj, dtype=dtype or usual, device=device)
    is_list = isinstance(obj, list | tuple)
    if is_list and any(isinstance(x, (torch.Tensor, *_SYMBOLS)) for x in trees.leaves(obj)):
        return torch.stack([asarray(item, dtype=dtype, device=device) for item in obj])
    if isinstance(obj, torch.Tensor):
        return obj.to(device, dtype, copy=bool(copy))
    if isinstance(obj, np.ndarray):  # a tensor attr is read-only, which PyTorch warns of
        obj = from_array(obj.copy())
    return standard.asarray(obj, dtype=dtype, device=device, copy=copy)


# At a tie, the derivative is that of the first operand.


def _may_clamp(*tensors: torch.Tensor) -> bool:
    """`clamp` is quickest, but has that derivative only in reverse mode, and only before 2.14."""
    is_recorded = _CLAMP_SPLITS_TIES and any(x.requires_grad for x in tensors)
    return not (is_recorded or may_be_in_forward_mode())


def maximum(x1: Any, x2: Any, /) -> Any:
    x1, x2 = _as_tensors(x1, x2)
    return torch.clamp(x1, min=x2) if _may_clamp(x1, x2) else _first_if(x1 >= x2, x1, x2)


def minimum(x1: Any, x2: Any, /) -> Any:
    x1, x2 = _as_tensors(x1, x2)
    return torch.clamp(x1, max=x2) if _may_clamp(x1, x2) else _first_if(x1 <= x2, x1, x2)


def clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    are_numbers = not any(isinstance(bound, torch.Tensor) for bound in (min, max))
    if are_numbers and (_may_clamp(x) or not x.is_floating_point()):
        return standard.clip(x, min, max)
    clipped = x if min is None else maximum(x, min)
    return (clipped if max is None else minimum(clipped, max)).to(x.dtype)


def _first_if(wins: torch.Tensor, x1: torch.Tensor, x2: torch.Tensor) -> torch.Tensor:
    return torch.where(wins | x1.isnan(), x1, x2)


def _as_tensors(*operands: Any) -> list[torch.Tensor]:
    like = next(x for x in operands if torch.is_tensor(x))
    dtype = standard.result_type(*[0 if isinstance(x, torch.SymInt) else x for x in operands])
    return [
        x.to(dtype) if torch.is_tensor(x) else like.new_full((), x, dtype=dtype) for x in operands
    ]


def floor_divide(x1: Any, x2: Any, /) -> Any:
    """`torch.floor_divide` has no derivative."""
    return torch.div(*_as_tensors(x1, x2), rounding_mode="floor")


def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Any:
    return standard.take(x, indices.long(), axis=axis)


def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Any:
    return standard.take_along_axis(x, indices.long(), axis=axis)
