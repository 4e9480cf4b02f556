"""The frameworks whose tensors kernels may work on. Each is imported when it is first needed."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from opforge.data import cuda
from opforge.data.dtypes import ESTABLISHED, DType
from opforge.data.libraries import CPU, Library
from opforge.errors import require

TITLES = {"torch": "PyTorch", "jax": "JAX", "tensorflow": "TensorFlow"}
SHARED_DEVICES = (CPU.name, cuda.NAME)
"""Those whose own arrays a framework can work on."""


class Framework(Library, ABC):
    """A framework's tensors on one device."""

    __slots__ = ()

    @abstractmethod
    def stop_gradient(self, tensor: Any) -> Any: ...

    def computes_in(self, dtype: DType) -> bool:
        """Whether its array API has arithmetic in a type that it can hold."""
        return dtype.kind in ("bool", "int", "float", "complex") and dtype in _ESTABLISHED

    def linking_obstacle(self, call: Any, *, is_saved: bool) -> str:
        """Why a compiled kernel of this BoundCall cannot be a native op, or nothing if it can."""
        return "needs Python at run time"

    def contiguous(self, array: Any) -> Any:
        return array

    @abstractmethod
    def borrow(self, array: Any, owner: Library) -> Any:
        """A tensor for an array on the same device, over its memory if that is possible."""

    def hand_over(self, tensor: Any, owner: Library) -> Any:
        """The reverse, for a result. It is copied, since its new owner may write to it."""
        if owner is CPU:
            return np.array(self.to_numpy(tensor))
        return owner.copy(owner.namespace.from_dlpack(tensor))

    def for_guests(self, types: Sequence[DType]) -> AbstractContextManager[Any]:
        """Where borrowed tensors of these types are computed on, at once and at full width."""
        return nullcontext()

    def __reduce__(self) -> tuple[Any, ...]:
        return get_framework, (self.framework, self.name)


_ESTABLISHED = frozenset(ESTABLISHED)


def get_framework(name: str, device: str) -> Framework:
    """Its module lies in a higher layer, among the bridges."""
    if not sys.modules.get(name):
        require(name, extra=name)
    library: Framework = importlib.import_module(f"opforge.bridges.{name}.library").on(device)
    return library


def is_installed(name: str) -> bool:
    return bool(sys.modules[name]) if name in sys.modules else _can_find(name)


@functools.cache
def _can_find(name: str) -> bool:
    return importlib.util.find_spec(name) is not None
