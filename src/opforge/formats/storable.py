"""Refuses the nodes that no format can hold."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from opforge.data.handles import Handle
from opforge.defs.values import Func
from opforge.errors import FormatError
from opforge.formats.gaps import unmarkable_gaps
from opforge.functions.function import functions_in
from opforge.graph.node import Node
from opforge.support.messages import brief


def check_storable(nodes: Collection[Node]) -> None:
    for node in (*nodes, *(x for function in functions_in(nodes) for x in function.nodes)):
        if fault := _handle_fault(node) or _list_fault(node):
            raise FormatError(f"{node.op.name} (node {brief(node.name)}): {fault}")


def elements(value: Any) -> Iterator[Any]:
    """What an attr's value is made of, in lists and in the attrs of functions."""
    if isinstance(value, Func):
        yield value
        value = tuple(item for _, item in value.attrs)
    if isinstance(value, tuple):
        for item in value:
            yield from elements(item)
    else:
        yield value


def _handle_fault(node: Node) -> str | None:
    for name, value in node.attrs.items():
        for item in elements(value):
            if isinstance(item, Handle):
                return (
                    f"attr {name} holds {item!r}, and a file cannot store a Python object. "
                    "Have an op create the Handle, or feed it to a placeholder"
                )
    return None


def _list_fault(node: Node) -> str | None:
    if names := unmarkable_gaps(node.binding):
        return f"a file cannot tell its absent input {names[0]} from an empty list"
    return None
