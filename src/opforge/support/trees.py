"""Walks over nested lists, tuples and dicts, and over graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from opforge.support.caching import ByType

T = TypeVar("T")

_IS_BRANCH = ByType(lambda cls: issubclass(cls, (Mapping, list, tuple)))


def map_leaves(
    function: Callable[[Any], Any], tree: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    """The same structure, with `function` applied to each leaf in order."""
    if not _IS_BRANCH[type(tree)] or (is_leaf and is_leaf(tree)):
        return function(tree)
    if not isinstance(tree, (list, tuple)):
        return {key: map_leaves(function, item, is_leaf) for key, item in tree.items()}
    items = [map_leaves(function, item, is_leaf) for item in tree]
    return items if isinstance(tree, list) else getattr(tree, "_make", tuple)(items)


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
