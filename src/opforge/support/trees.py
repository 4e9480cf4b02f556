"""Walks over nested lists, tuples and dicts, and over graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

T = TypeVar("T")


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


def reachable(roots: Iterable[T], parents: Callable[[T], Iterable[T]]) -> set[T]:
    pending = list(roots)
    found = set(pending)
    while pending:
        for parent in parents(pending.pop()):
            if parent not in found:
                found.add(parent)
                pending.append(parent)
    return found
