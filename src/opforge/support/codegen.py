"""Functions written at run time, where a loop over their arguments would be too slow."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

Function: TypeAlias = Callable[..., Any]


def define(name: str, source: str, namespace: dict[str, Any]) -> Function:
    """Run `source` and return its function `name`. Only validated identifiers may be in it."""
    # The module name keeps these frames from being taken for the user's.
    scope = {**namespace, "__name__": "opforge.generated"}
    exec(compile(source, f"<opforge {name}>", "exec"), scope)
    function: Function = scope[name]
    return function


def each(template: str, items: Iterable[object]) -> str:
    """With a comma after every item, which suits a tuple and a list of arguments alike."""
    return "".join(f"{template.format(item)}, " for item in items)
