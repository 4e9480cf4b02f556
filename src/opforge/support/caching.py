"""Bounded caches, as plain dicts because nothing else is as fast to read."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")


def remember(cache: dict[K, V], key: K, value: V, limit: int = 512) -> V:
    """Store a value, unless another thread was first. A full cache starts again from empty."""
    if len(cache) >= limit:
        cache.clear()
    return cache.setdefault(key, value)


class ByType(dict[type, V]):
    """What `compute` gives for each class, which it is asked once."""

    def __init__(self, compute: Callable[[type], V]) -> None:
        self._compute = compute

    def __missing__(self, cls: type) -> V:
        return remember(self, cls, self._compute(cls))


class cached_property(functools.cached_property[V]):
    """As from Python 3.12 on. In 3.11 it holds a lock, which a fork could leave held for good."""

    def __init__(self, function: Callable[[Any], V]) -> None:
        super().__init__(function)
        self.lock = nullcontext()
