"""Memory for class kernels' outputs, which a Session uses again once nothing refers to it."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.support.scope import contained

MIN_BYTES = 1 << 16
"""The system's allocator keeps smaller blocks at hand by itself."""
_MAX_BLOCKS = 64
_ALIGNMENT = 64


class _Block:
    def __init__(self, size: int) -> None:
        memory = np.empty(size + _ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % _ALIGNMENT
        self.memory = memory.data[start : start + size]
        self.most_used = 0
        """The largest loan of this run, in bytes."""
        self._loan: weakref.ref[Array] | None = None

    @property
    def is_free(self) -> bool:
        return self._loan is None or self._loan() is None

    def lend(self, count: int, dtype: DType) -> Array:
        # Every view has this array as its base, as that is the last ndarray on the way to the
        # memory. So it lives for exactly as long as anyone can see the data.
        array: Array = np.frombuffer(self.memory, dtype.numpy, count)
        self._loan, self.most_used = weakref.ref(array), max(self.most_used, array.nbytes)
        return array


class Pool:
    """It serves one run at a time, and keeps only the blocks that the last run half filled."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []

    def take(self, shape: tuple[int, ...], dtype: DType) -> Array | None:
        """An uninitialised array, or None if it had better be allocated as usual."""
        if dtype.kind in ("string", "opaque"):
            return None
        count = math.prod(shape)
        size = count * dtype.numpy.itemsize
        if size < MIN_BYTES:
            return None
        free = [block for block in self._blocks if block.is_free]
        fitting = [block for block in free if size <= len(block.memory)]
        if fitting:
            block = min(fitting, key=lambda block: len(block.memory))
        else:
            if free:  # a block grows, so that there are never more than were in use at once
                self._blocks.remove(max(free, key=lambda block: len(block.memory)))
            elif len(self._blocks) == _MAX_BLOCKS:
                return None
            self._blocks.append(block := _Block(size))
        return block.lend(count, dtype).reshape(shape)

    def end_run(self) -> None:
        self._blocks = [b for b in self._blocks if b.is_free and 2 * b.most_used >= len(b.memory)]
        for block in self._blocks:
            block.most_used = 0


active_pool: ContextVar[Pool | None] = ContextVar("active_pool", default=None)


def unpooled(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a kernel whose results must own their memory."""

    @contained
    def call(*args: Any) -> Any:
        active_pool.set(None)
        return function(*args)

    return call
