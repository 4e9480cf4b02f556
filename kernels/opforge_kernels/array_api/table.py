"""Collects the shared kernels, until there is a device to register them for."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import opforge as of
from opforge_kernels.numpy.pointwise import Kernel, dtypes, quiet
from opforge_ops.library import INTEGERS

Array: TypeAlias = Any
Library: TypeAlias = Any

FLOATS = dtypes("half, float, double")
REALS = FLOATS + dtypes(INTEGERS)
PLAIN = [*REALS, "bool"]


class Entry(NamedTuple):
    op: of.Op
    function: Kernel
    options: dict[str, Any]

    def on(self, xp: Library) -> Kernel:
        bound: Any = functools.partial(self.function, xp)
        bound.__name__ = self.function.__name__
        return quiet(bound)  # a library that is built on NumPy would warn of inf and NaN


ENTRIES: list[Entry] = []
BORROWED: list[Entry] = []
"""NumPy kernels that use no more of an array than every library has."""


def kernel(op: of.Op, **options: Any) -> Callable[[Kernel], Kernel]:
    """Like `op.kernel`. Of the types that it is given, it keeps those that the op allows."""

    def enter(function: Kernel) -> Kernel:
        ENTRIES.append(Entry(op, function, _allowed(op, options)))
        return function

    return enter


def borrow(op: of.Op, function: Kernel, **options: Any) -> None:
    BORROWED.append(Entry(op, function, options))


def _allowed(op: of.Op, options: dict[str, Any]) -> dict[str, Any]:
    if "T" in options and (allowed := op.op_def.attr("T").allowed):
        return {**options, "T": [name for name in options["T"] if of.as_dtype(name) in allowed]}
    return options


def widened(function: Kernel) -> Kernel:
    """Compute on half floats in single precision, and round the result once."""

    @functools.wraps(function)
    def in_single_precision(xp: Library, *inputs: Array, **attrs: Any) -> Array:
        dtype = inputs[0].dtype
        if dtype != getattr(xp, "float16", None):
            return function(xp, *inputs, **attrs)
        wide = [xp.astype(x, xp.float32) if x.dtype == dtype else x for x in inputs]
        return xp.astype(function(xp, *wide, **attrs), dtype)

    return in_single_precision
