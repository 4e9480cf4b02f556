"""The graph that converters work in. It computes what it can while it is being built."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from opforge.core.call import BoundCall
from opforge.data import arrays
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.libraries import Library
from opforge.defs.values import fingerprint
from opforge.errors import DispatchError, KernelError
from opforge.formats.onnx import tensors
from opforge.formats.onnx.varying import VaryingRanks
from opforge.graph.builtins import const_call
from opforge.graph.graph import Added, Graph
from opforge.graph.node import Node, Value
from opforge.plugins import is_standard

_SMALL = 2**20
"""A result of up to this many bytes may be larger than the constants that it comes from."""


class Folds:
    """What the graphs of one model have computed, and the memory that they may still take."""

    def __init__(self, tensor_bytes: int, *, lets_ranks_vary: bool = False) -> None:
        self.allowance = 16 * _SMALL + 4 * tensor_bytes
        self.results: dict[Hashable, list[Array]] = {}
        """So that a weight which many nodes share is laid out once."""
        self.tensors: dict[Hashable, Array] = {}
        """The file's own, so that a body that is translated again reads none again."""
        self.output_dtypes: dict[Hashable, list[DType]] = {}
        """Of bodies, so that the time to find them does not double with each level of nesting."""
        self.translations: Counter[Hashable] = Counter()
        """How often each body has been translated."""
        self.lets_ranks_vary = lets_ranks_vary
        """If not, even the values in `varying` are held to the ranks that the file declares."""
        self.varying = VaryingRanks()

    def computed(self, node: Node, known: Iterable[Array | None]) -> Sequence[Array] | None:
        """The node's outputs, if each of its inputs is known and they can be had at little cost."""
        inputs = [array for array in known if array is not None]
        if not inputs or len(inputs) < len(node.inputs):
            return None
        # Loading runs no user's kernel, and no loop, which might never end.
        if node.op.op_def.is_stateful or not is_standard(node.op.origin) or node.binding.functions:
            return None
        if not all(y.shape.is_known and y.dtype.kind != "opaque" for y in node.outputs):
            return None
        attrs = tuple(map(fingerprint, node.attrs.values()))
        key = node.op, attrs, tuple(map(tensors.identity, inputs))
        if key in self.results:
            return self.results[key]
        size = sum((v.shape.size or 0) * v.dtype.numpy.itemsize for v in node.outputs)
        if size > min(self.allowance, max(_SMALL, 2 * sum(array.nbytes for array in inputs))):
            return None
        self.allowance -= size
        try:
            launcher = node.op.launcher(node.binding, node.device, node.label)
            results = launcher.run(inputs, "anything")
        except (DispatchError, KernelError):  # it will be reported if the node is ever run
            return None
        # In C order, so that a transposed weight is not laid out again on every run.
        self.results[key] = [arrays.snapshot(np.asarray(x, order="C")) for x in results]
        return self.results[key]


class FoldingGraph(Graph):
    """A standard op on constants gives a constant, so that later ops can infer shapes from it.

    Folding takes memory in proportion to the model's own tensors. Past that, nodes are kept.
    """

    def __init__(self, folds: Folds) -> None:
        super().__init__()
        self.folds = folds
        self._is_folding = True
        self.stems: dict[Node, str] = {}
        """For each node, the name of the ONNX node that it comes from."""
        self.rank_checks: dict[Node, str] = {}
        """The stems of the nodes that hold a value to the rank that the file declares."""

    def empty_like(self) -> FoldingGraph:
        return FoldingGraph(self.folds)

    def constant(self, array: Array) -> Value:
        return self.add(const_call(array)).outputs[0]

    def add_bound(
        self, call: BoundCall, inputs: Sequence[Any], device: Library | None = None
    ) -> Added:
        added = super().add_bound(call, inputs, device)
        known = (value.constant for value in added.node.inputs)
        if self._is_folding and (results := self.folds.computed(added.node, known)) is not None:
            return Added(added.node, list(map(self.constant, results)))
        return added

    def added_since(self, count: int) -> Iterator[Node]:
        """The nodes after the first `count`, last first."""
        return itertools.islice(reversed(self._nodes.values()), len(self) - count)

    @contextmanager
    def without_folding(self) -> Iterator[None]:
        self._is_folding = False
        try:
            yield
        finally:
            self._is_folding = True
