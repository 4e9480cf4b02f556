"""Lays arrays out in unusual ways, decides what uninitialised memory holds, and guards it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from opforge.data.arrays import Array
from opforge.native.calling import allocator
from opforge.support.forks import new_lock
from opforge.support.scope import contained

T = TypeVar("T")

_CACHED_BLOCKS = 8
"""More than NumPy, or the C library, keeps of one size to hand out again."""

_BAND, _BAND_BYTE = 1 << 16, 0xA5

_patching = new_lock()


def _strided(array: Array) -> Array:
    return np.stack([np.flip(array), array], axis=-1)[..., 1] if array.ndim else array.copy()


def _reversed(array: Array) -> Array:
    return np.flip(np.flip(array).copy()) if array.ndim else array.copy()


LAYOUTS: dict[str, Callable[[Array, int], Array]] = {
    "in column-major order": lambda array, _: array.copy(order="F"),
    "with gaps between their elements": lambda array, _: _strided(array),
    "with negative strides": lambda array, _: _reversed(array),
    "in different orders": lambda array, position: array.copy(order="F" if position % 2 else "C"),
}
"""From an input and its position, each gives an equal array in memory of its own."""


def in_dirty_memory(byte: int, like: Sequence[Array], run: Callable[[], T], library: str) -> T:
    """Call `run` while new, uninitialised arrays hold `byte` throughout.

    For `empty` and `empty_like`, NumPy's and for a kernel in PyTorch its own, that is certain,
    since they are wrapped meanwhile; they promise no contents, so other threads lose nothing. For
    other ways to allocate, dirty blocks of the sizes in `like` are left where the allocator looks.
    """
    modules = [np, sys.modules["torch"]] if library == "torch" else [np]
    with _patching:
        originals = [
            (m, name, getattr(m, name)) for m in modules for name in ("empty", "empty_like")
        ]
        for size in {array.nbytes for array in like}:
            blocks = [np.full(size, byte, np.uint8) for _ in range(_CACHED_BLOCKS)]
            del blocks
        try:
            for module, name, allocate in originals:
                setattr(module, name, _filling(allocate, byte))
            return run()
        finally:
            for module, name, allocate in originals:
                setattr(module, name, allocate)


def padded(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An output for a compiled kernel, between two bands in which a stray write does no harm."""
    array = np.empty(shape, dtype)
    block = np.full(array.nbytes + 2 * _BAND, _BAND_BYTE, np.uint8)
    inner = np.ndarray(shape, dtype, block, _BAND)
    inner[...] = array  # whatever a new array holds
    return inner


class Guards:
    """Finds such writes."""

    def __init__(self) -> None:
        self._blocks: list[Any] = []

    @contained
    def around(self, function: Callable[..., T], *args: Any) -> T:
        allocator.set(self._allocate)
        return function(*args)

    def breach(self) -> tuple[int, str] | None:
        """The position of an output beside which the kernel wrote, and on which side."""
        for position, block in enumerate(self._blocks):
            for side, band in ("before the start", block[:_BAND]), ("past the end", block[-_BAND:]):
                if (band != _BAND_BYTE).any():
                    return position, side
        return None

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        self._blocks.append((array := padded(shape, dtype)).base)
        return array


def _filling(allocate: Callable[..., Any], byte: int) -> Callable[..., Any]:
    def allocate_dirty(*args: Any, **keywords: Any) -> Any:
        array = allocate(*args, **keywords)
        if hasattr(array, "untyped_storage"):
            array.untyped_storage().fill_(min(byte, 1) if "bool" in str(array.dtype) else byte)
        elif type(array) is np.ndarray and array.nbytes and array.dtype.kind not in "OTU":
            if array.dtype.kind == "b":
                array.fill(byte)
            elif not array.dtype.hasobject:
                array.ravel(order="K").view(np.uint8).fill(byte)
        return array

    return allocate_dirty
