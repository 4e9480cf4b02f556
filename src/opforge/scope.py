"""Which graph, if any, the running code is building."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from opforge.runtime.graph import Graph
    from opforge.runtime.node import Node


class Scope(NamedTuple):
    graph: Graph
    prefix: str = ""
    control_inputs: tuple[Node, ...] = ()
    outer: Scope | None = None


active_scope: ContextVar[Scope | None] = ContextVar("active_scope", default=None)


@contextmanager
def entered(scope: Scope | None) -> Iterator[None]:
    """Work in `scope`, or with None outside any graph."""
    token = active_scope.set(scope)
    try:
        yield
    finally:
        active_scope.reset(token)
