"""Nested lists, tuples and dicts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any


def map_leaves(
    function: Callable[[Any], Any], tree: Any, is_leaf: Callable[[Any], bool] = lambda _: False
) -> Any:
    """The same structure, with `function` applied to each leaf in order."""
    if not isinstance(tree, Mapping | list | tuple) or is_leaf(tree):
        return function(tree)
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, item, is_leaf) for key, item in tree.items()}
    items = [map_leaves(function, item, is_leaf) for item in tree]
    if isinstance(tree, list):
        return items
    return getattr(tree, "_make", tuple)(items)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found
