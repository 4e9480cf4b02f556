"""The table of rewrites, which op libraries fill."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from opforge.binding import functions
from opforge.core.op import Op
from opforge.errors import RegistrationError
from opforge.graph.node import Node
from opforge.optimiser.request import REWRITING_PASSES
from opforge.support.forks import new_lock
from opforge.support.location import Origin, user_origin
from opforge.support.messages import brief, listing

F = TypeVar("F", bound=Callable[[Node], Any])


class Rewrite(NamedTuple):
    function: Callable[[Node], Any]
    ops: frozenset[Op]
    stage: str
    needs: frozenset[Op]
    origin: Origin

    def __str__(self) -> str:
        return f"the rewrite {functions.name_of(self.function)} at {self.origin}"


_lock = new_lock()
_table: tuple[Rewrite, ...] = ()


def registered() -> tuple[Rewrite, ...]:
    """The same object for as long as nothing more is registered."""
    return _table


def rewrite(*ops: Op, stage: str = "custom", needs: Sequence[Op] = ()) -> Callable[[F], F]:
    """Register `function(node)` for the nodes of these ops, in the pass that `stage` names.

    It returns None, or what replaces the node's outputs: a value or an array, or a list of them.
    It makes values by calling ops on the inputs of the node, or of those that `producer` gives.
    With `needs`, time is spent on it only if the pass starts with a node of one of those ops.
    """
    origin = user_origin()
    if not ops or not all(isinstance(op, Op) for op in (*ops, *needs)):
        raise RegistrationError(f"rewrite takes one or more ops, not {brief((*ops, *needs))}")
    if stage not in REWRITING_PASSES:
        raise RegistrationError(
            f"there is no pass {brief(stage)} for rewrites. There are: {listing(REWRITING_PASSES)}"
        )

    def register(function: F) -> F:
        global _table
        new = Rewrite(function, frozenset(ops), stage, frozenset(needs), origin)
        with _lock:
            _table = (*(old for old in _table if not _is_redefined(old, new)), new)
        return function

    return register


def _is_redefined(old: Rewrite, new: Rewrite) -> bool:
    """As when a notebook's cell runs again."""
    return (
        functions.name_of(old.function) == functions.name_of(new.function)
        and (old.ops, old.stage) == (new.ops, new.stage)
        and old.origin.is_same_module(new.origin)
    )
