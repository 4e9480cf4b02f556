"""Values whose rank differs from run to run, so that no rank which a file declares can be right."""

from __future__ import annotations

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from opforge.data.shapes import Shape
from opforge.graph.graph import Graph
from opforge.graph.node import Value

DECLARED: WeakKeyDictionary[Graph, dict[str, Shape]] = WeakKeyDictionary()
"""What their files say of such outputs of loaded graphs. To save one again, ONNX needs a rank."""


class VaryingRanks:
    """The results of branches that differ in rank, and the values without one that follow."""

    def __init__(self) -> None:
        self.values: set[Value] = set()

    def note(self, value: Value, sources: Iterable[Value]) -> None:
        if value.shape.rank is not None:
            return
        functions, count = value.node.binding.functions, len(value.node.outputs)
        results = [f.outputs[value.index] for f in functions if len(f.outputs) == count]
        ranks = {result.shape.rank for result in results} - {None}
        if len(ranks) > 1 or not self.values.isdisjoint([*sources, *results]):
            self.values.add(value)
