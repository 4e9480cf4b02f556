"""Whether the running code is building a graph, and how to step out of that."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

active_scope: ContextVar[Any] = ContextVar("active_scope", default=None)
"""The Scope of the graph that is being built, or None."""


def active_trace() -> Any:
    """The Trace, if that graph is a function's."""
    scope = active_scope.get()
    return scope and scope.graph.trace


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """For a user's `with` block."""
    before = variable.get()
    try:
        variable.set(value)
        yield
    except GeneratorExit:  # Ctrl-C can leave this suspended until the block is long over
        before = before if variable.get() is value else variable.get()
        raise
    finally:
        variable.set(before)


def contained(function: Callable[P, T]) -> Callable[P, T]:
    """The scopes that `function` sets end with its call.

    A `with` block would not do: Ctrl-C can strike as it starts or ends, and leave its scope set.
    """

    @functools.wraps(function)
    def call(*args: P.args, **keywords: P.kwargs) -> T:
        return copy_context().run(function, *args, **keywords)

    return call


@contained
def outside_graphs(function: Callable[P, T], /, *args: P.args, **keywords: P.kwargs) -> T:
    """Call a function whose ops must run, and not become nodes of the caller's graph."""
    active_scope.set(None)
    return function(*args, **keywords)
