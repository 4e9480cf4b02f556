"""How work that may take long says what it is doing. Unless someone watches, nothing happens."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeAlias, TypeVar

T = TypeVar("T")

Task: TypeAlias = AbstractContextManager[Callable[[], None]]
"""It lasts for a `with` block, which gets a function to call after each step."""
Watcher: TypeAlias = Callable[[str, int | None], Task]

# Not a context variable, since compilers run in threads of their own.
_watchers: list[Watcher] = []


def task(title: str, steps: int | None = None) -> Task:
    for watcher in _watchers[-1:]:
        return watcher(title, steps)
    return nullcontext(lambda: None)


def counting(title: str, items: Collection[T]) -> Iterator[T]:
    """The items, as the steps of a task."""
    with task(title, len(items)) as advance:
        for item in items:
            yield item
            advance()


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    _watchers.append(watcher)
    try:
        yield
    finally:
        del _watchers[-1:]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watchers.clear)
