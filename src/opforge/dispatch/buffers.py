"""Memory for class kernels' outputs, which a Session uses again once nothing refers to it."""

from __future__ import annotations

import bisect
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
        self.memory, self.size = memory.data[start : start + size], size
        self.most_used = 0
        """The largest loan of this run, in bytes."""
        self.loan: Callable[[], Array | None] = lambda: None
        """Gives the array that has the memory, if one still does."""

    def lend(self, count: int, dtype: DType) -> Array:
        # Every view has this array as its base, as that is the last ndarray on the way to the
        # memory. So it lives for exactly as long as anyone can see the data.
        array: Array = np.frombuffer(self.memory, dtype.numpy, count)
        self.loan, self.most_used = weakref.ref(array), max(self.most_used, array.nbytes)
        return array


class Pool:
    """It serves one run at a time, and keeps only the blocks that the last run half filled."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []
        """From the smallest to the largest."""

    def take(self, shape: tuple[int, ...], dtype: DType) -> Array | None:
        """An uninitialised array, or None if it had better be allocated as usual."""
        if dtype.kind in ("string", "opaque"):
            return None
        count = math.prod(shape)
        size = count * dtype.numpy.itemsize
        if size < MIN_BYTES:
            return None
        block = self._free_block(size)
        return block.lend(count, dtype).reshape(shape) if block else None

    def _free_block(self, size: int) -> _Block | None:
        """The smallest that is large enough."""
        too_small = None
        for block in self._blocks:
            if block.loan() is None:
                if size <= block.size:
                    return block
                too_small = block
        if too_small:  # a block grows, so that there are never more than were in use at once
            self._blocks.remove(too_small)
        elif len(self._blocks) == _MAX_BLOCKS:
            return None
        bisect.insort(self._blocks, block := _Block(size), key=lambda block: block.size)
        return block

    def end_run(self) -> None:
        self._blocks = [b for b in self._blocks if b.loan() is None and 2 * b.most_used >= b.size]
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
