"""What the patterns of some args are made of."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from opforge.defs.arg_def import ArgDef
from opforge.defs.patterns import FUNCTIONS, Arithmetic, Dim


def dims_in(args: Iterable[ArgDef]) -> Iterator[Dim]:
    """Each dim of their patterns, and each part of a calculation."""
    pending = [dim for arg in args for dim in arg.pattern or ()]
    while pending:
        yield (dim := pending.pop())
        if isinstance(dim, Arithmetic):
            pending += dim.left, dim.right


def extremes_in(args: Iterable[ArgDef]) -> list[Arithmetic]:
    """Each `min` and `max`."""
    return [dim for dim in dims_in(args) if isinstance(dim, Arithmetic) and dim.symbol in FUNCTIONS]
