"""What the Handle of a list holds: a sequence of tensors that never changes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import opforge as of

_Tree: TypeAlias = dict[int, Any]
"""Arrays by index, with a level of dicts for each byte of an int32.

A write copies one dict of each level and shares the rest, so its cost has a bound.
"""


@dataclass(frozen=True, slots=True, eq=False)
class TensorList:
    """It owns its arrays. An item is what was written, or else a row of `rows`, or else unset."""

    dtype: of.DType
    element_shape: of.Shape
    length: int
    rows: NDArray[Any] | None = field(default=None, repr=False)
    written: _Tree = field(default_factory=dict, repr=False)

    def with_item(self, index: int, item: NDArray[Any]) -> TensorList:
        """A list like this one, but for a copy of `item`. It grows to hold that."""
        written = _with_leaf(self.written, index.to_bytes(4), np.array(item, order="C"))
        length = max(self.length, index + 1)
        return TensorList(self.dtype, self.element_shape, length, self.rows, written)

    def item(self, index: int) -> NDArray[Any] | None:
        node: Any = self.written
        for byte in index.to_bytes(4):
            if (node := node.get(byte)) is None:
                rows = self.rows
                return rows[index, ...] if rows is not None and index < len(rows) else None
        found: NDArray[Any] = node
        return found

    def items(self) -> Iterator[tuple[int, NDArray[Any]]]:
        """Each item that is set, after its index."""
        found = ((index, self.item(index)) for index in range(self.length))
        return ((index, item) for index, item in found if item is not None)


def _with_leaf(tree: _Tree, path: bytes, leaf: NDArray[Any]) -> _Tree:
    key, rest = path[0], path[1:]
    return {**tree, key: _with_leaf(tree.get(key, {}), rest, leaf) if rest else leaf}
