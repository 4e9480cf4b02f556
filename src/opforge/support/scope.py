"""Which graph, if any, the running code is building, and on which device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, NamedTuple, ParamSpec, TypeVar

if TYPE_CHECKING:
    from opforge.data.libraries import Device
    from opforge.graph.graph import Graph
    from opforge.graph.node import Node

P = ParamSpec("P")
T = TypeVar("T")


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


class DeviceScope(NamedTuple):
    """It is apart from Scope, since `of.device` may enclose a graph that does not exist yet."""

    device: Device | None = None
    fallback: bool = False
    host_data_follows: bool = False
    """Whether inputs on the CPU join the others on their device, as literals always do."""


NO_DEVICE = DeviceScope()
device_scope: ContextVar[DeviceScope] = ContextVar("device_scope", default=NO_DEVICE)


@contextmanager
def entered_device(scope: DeviceScope) -> Iterator[None]:
    token = device_scope.set(scope)
    try:
        yield
    finally:
        device_scope.reset(token)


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
