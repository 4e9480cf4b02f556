"""Sorts the nodes of a file, which may come in any order."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from opforge.errors import FormatError
from opforge.support.messages import brief, shorten

K = TypeVar("K", bound=Hashable)


def in_order(
    roots: Iterable[K],
    parents: Callable[[K], Iterable[K]],
    describe: Callable[[K], str] = brief,
    problem: str = "the graph has a cycle",
) -> list[K]:
    """The roots and all that `parents` leads to, each after its parents.

    Roots that are already in order stay so. To cut the graph, have `parents` stop at the cut.

    >>> in_order("ca", {"a": "", "b": "a", "c": "b", "d": "c"}.get)
    ['a', 'b', 'c']
    """
    done: dict[K, None] = {}
    for root in roots:
        # The walk keeps its own stack, since a chain of nodes may be longer than Python's.
        path = {} if root in done else {root: iter(parents(root))}
        stack = list(path)
        while stack:
            parent = next((key for key in path[stack[-1]] if key not in done), None)
            if parent is None:
                del path[stack[-1]]
                done[stack.pop()] = None
            elif parent in path:
                cycle = map(describe, [parent, *reversed(stack[stack.index(parent) :])])
                raise FormatError(f"{problem}: {shorten(' -> '.join(cycle), 400)}")
            else:
                path[parent] = iter(parents(parent))
                stack.append(parent)
    return list(done)
