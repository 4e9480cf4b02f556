"""Functions written at run time, where a loop over their arguments would be too slow."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

Function: TypeAlias = Callable[..., Any]


def define(name: str, source: str, namespace: dict[str, Any]) -> Function:
    """Run `source` and return its function `name`. Only validated identifiers may be in it."""
    # The module name keeps these frames from being taken for the user's.
    scope = {**namespace, "__name__": "opforge.generated"}
    exec(compile(source, f"<opforge {name}>", "exec"), scope)
    function: Function = scope[name]
    return function


def compose(
    finish: Function | None, function: Function, readers: Sequence[Function | None]
) -> Function:
    """`lambda x, y: finish(function(read_x(x), read_y(y)))`, without the steps that are None.

    >>> compose(str, divmod, [int, None])("7", 2)
    '(3, 1)'
    """
    steps = finish, *readers
    if not any(steps):
        return function
    composed: Function = _composer(*map(bool, steps))(function, *steps)
    return composed


@functools.lru_cache(maxsize=256)
def _composer(finishes: bool, *reads: bool) -> Function:
    def each(template: str) -> str:
        return "".join(template.format(i=i) for i in range(len(reads)))

    arguments = ", ".join(f"read{i}(x{i})" if read else f"x{i}" for i, read in enumerate(reads))
    body = f"finish(function({arguments}))" if finishes else f"function({arguments})"
    source = f"def compose(function, finish, {each('read{i}, ')}): return lambda {each('x{i}, ')}: "
    return define("compose", source + body, {})
