"""Bounded caches, as plain dicts because nothing else is as fast to read."""

from __future__ import annotations

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def remember(cache: dict[K, V], key: K, value: V, limit: int = 512) -> V:
    """Store a value, unless another thread was first. A full cache starts again from empty."""
    if len(cache) >= limit:
        cache.clear()
    return cache.setdefault(key, value)
