"""Functions written at run time, for the two places where a loop over arguments is too slow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def define(name: str, source: str, namespace: dict[str, Any]) -> Callable[..., Any]:
    """Run `source` and return its function `name`. Only validated identifiers may be in it."""
    # The module name keeps these frames from being taken for the user's.
    scope = {**namespace, "__name__": "opforge.generated"}
    exec(compile(source, f"<opforge {name}>", "exec"), scope)
    function: Callable[..., Any] = scope[name]
    return function
