"""Where in a graph the running code is adding nodes."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from opforge.graph.graph import Graph
    from opforge.graph.node import Node


class Scope(NamedTuple):
    graph: Graph
    prefix: str = ""
    control_inputs: tuple[Node, ...] = ()
    outer: Scope | None = None
