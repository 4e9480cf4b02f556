"""A job, encoded once to be run many times."""

import struct
from array import array
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from opforge_kernels.fast.native import loader, pool


class Launch:
    """Each leaf of the job becomes a 64-bit word. That of an array is the address of its object."""

    def __init__(self, loop: str, job: tuple[Any, ...], tasks: int, *variant: Hashable) -> None:
        self.loop, self._address, self._tasks = loop, loader.address(loop, *variant), tasks
        self._leaves = list(_leaves(job))  # which also keeps the arrays alive
        self._words = array("q", map(_word, self._leaves))
        self._named = [(i, leaf) for i, leaf in enumerate(self._leaves) if isinstance(leaf, str)]

    def __call__(self, **arrays: Any) -> None:
        """Run every task, with the ndarrays that the job only names."""
        words = self._words[:]
        for position, name in self._named:
            words[position] = id(arrays[name])
        pool.run(self._address, words.buffer_info()[0], self._tasks)


def _leaves(record: tuple[Any, ...]) -> Iterator[Any]:
    for field in record:
        yield from _leaves(field) if isinstance(field, tuple) else [field]


def _word(leaf: Any) -> int:
    if isinstance(leaf, np.ndarray):
        return id(leaf)
    if isinstance(leaf, float):
        return int(struct.unpack("q", struct.pack("d", leaf))[0])
    return 0 if isinstance(leaf, str | None) else int(leaf)
