"""What a Session and the optimiser tell each other."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from opforge.core.op import Op
from opforge.dispatch.table import KernelTable
from opforge.errors import ValidationError
from opforge.graph.node import Node, Value
from opforge.support.messages import brief, listing, suggest

REWRITING_PASSES = (
    *("array_api", "identities", "constants", "duplicates", "custom", "half_floats", "reshapes"),
    *("transposes", "batch_norm", "layer_norm", "gelu", "attention", "linear", "views"),
    "elementwise",
)
"""In the order in which they run. The standard library supplies the rewrites that name ops."""
PASSES = (*REWRITING_PASSES, "buffers")

Twin: TypeAlias = tuple[str, int]
"""A value of the user's graph, by its node's name and its index."""


class Request(NamedTuple):
    fetches: tuple[Value, ...]
    targets: tuple[Node, ...]
    fed: tuple[Value, ...]


class Rewritten(NamedTuple):
    request: Request
    """The same request, of a private graph whose nodes have the names of the user's."""
    made: Mapping[Node, Sequence[Twin | None]]
    """The nodes that are no copies, each with the user's values that its inputs equal."""
    is_current: Callable[[], bool]
    """Whether no kernel or rewrite has been registered that might change the outcome."""
    is_pure: Callable[[Node], bool]
    """Whether one of the user's nodes can run again, with nobody the wiser."""


def unchanged(tables: Mapping[Op, KernelTable]) -> Callable[[], bool]:
    """Tells whether each op still has that table. Every run asks, so it skips the property."""
    ops, seen, table_of = list(tables), list(tables.values()), operator.attrgetter("_table")
    return lambda: list(map(table_of, ops)) == seen


def chosen_passes(optimise: bool, without: str | Iterable[str]) -> frozenset[str]:
    if not isinstance(optimise, bool):
        raise ValidationError(f"optimise is True or False, not {brief(optimise)}")
    is_list = isinstance(without, Iterable) and not isinstance(without, str | bytes)
    names = list(without) if is_list else [without]
    for name in names:
        if not (isinstance(name, str) and name in PASSES):
            hint = suggest(str(name), PASSES) or f". There are: {listing(PASSES)}"
            raise ValidationError(f"the optimiser has no pass {brief(name)}{hint}")
    return frozenset(PASSES if optimise else ()).difference(names)
