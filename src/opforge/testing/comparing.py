"""Decides whether two results differ by more than rounding explains."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from opforge import arrays
from opforge.arrays import Array
from opforge.defs.values import to_bytes
from opforge.errors import OpForgeError
from opforge.messages import brief
from opforge.testing.case import Case, eps_of
from opforge.testing.report import Fault

Compute: TypeAlias = Callable[[Case], Sequence[Array]]

_NUDGES = 4


def difference(
    found: Sequence[Array],
    expected: Sequence[Array],
    names: Sequence[str],
    allowances: Sequence[Any] | None = None,
) -> str | None:
    """The first difference in words, or None. Without `allowances`, only equality will do."""
    for position, (name, ours, theirs) in enumerate(zip(names, found, expected, strict=True)):
        if ours.shape != theirs.shape:
            return f"{name} has shape {list(ours.shape)} against {list(theirs.shape)}"
        if ours.dtype == theirs.dtype and ours.tobytes() == theirs.tobytes():
            continue
        allowed = allowances[position] if allowances else 0
        wrong = _distance(ours, theirs) > allowed
        if wrong.any():
            index = tuple(np.argwhere(wrong)[0].tolist())
            values = [brief(array.item(*index)) for array in (ours, theirs)]
            return f"{name}{list(index) or ''} is {values[0]} against {values[1]}"
    return None


def disagreement(
    found: Sequence[Array],
    expected: Sequence[Array],
    case: Case,
    compute: Compute,
    *,
    names: Sequence[str] | None = None,
    eps: float = 0.0,
) -> str | None:
    """Like `difference`, but allowing for rounding. `expected` is what `compute(case)` gave.

    Near a jump or a pole, rounding can change a result by any amount. So a difference is also
    excused where moving the inputs by a rounding error moves the expected result as far.
    """
    names = case.result_names if names is None else names
    if difference(found, expected, names) is None:
        return None
    eps = max(eps, case.eps)
    scale = max([1.0, *(largest(x) for x in case.inputs if is_inexact(x))])
    allowances = [_rounding(*pair, eps, scale) for pair in zip(found, expected, strict=True)]
    if difference(found, expected, names, allowances) is None:
        return None
    spreads: list[Any] = [0.0] * len(expected)
    for nudged in _nudged_results(case, compute, eps):
        for position, (moved, still) in enumerate(zip(nudged, expected, strict=True)):
            if moved.shape != still.shape:
                return None
            spreads[position] = np.maximum(spreads[position], _distance(moved, still))
    allowances = [allowed + 2 * spread for allowed, spread in zip(allowances, spreads, strict=True)]
    return difference(found, expected, names, allowances)


def is_inexact(array: Array) -> bool:
    return arrays.dtype_of(array).kind in ("float", "complex")


def widened(array: Array) -> Array:
    if array.dtype.names:
        array = array[array.dtype.names[0]]
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def largest(array: Array) -> float:
    """The greatest finite magnitude."""
    sizes = np.abs(widened(array))
    return float(np.max(sizes, initial=0.0, where=np.isfinite(sizes)))


def _distance(a: Array, b: Array) -> Array:
    """Zero between equal elements, NaNs included, and infinite where no number would do."""
    if a.dtype.kind in "OSU" or b.dtype.kind in "OSU":
        unequal = [_spelling(x) != _spelling(y) for x, y in zip(a.flat, b.flat, strict=True)]
        return np.array(unequal, np.float64).reshape(a.shape)
    if a.dtype.kind in "iu" and b.dtype.kind in "iu":  # float64 cannot tell large ints apart
        return np.asarray(np.abs(a.astype(object) - b.astype(object)), np.float64)
    a, b = widened(a), widened(b)
    gap = np.abs(a - b)
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(is_same, 0.0, np.where(np.isnan(gap), np.inf, gap))


def _spelling(item: object) -> bytes:
    return to_bytes(item if isinstance(item, bytes) else str(item))


def _rounding(found: Array, expected: Array, eps: float, input_scale: float) -> Any:
    if not is_inexact(found):
        return 0.0
    # Errors pile up in long sums, and what cancels leaves an error as large as the inputs'.
    dtype = arrays.dtype_of(found)
    eps = max(eps, eps_of(dtype))
    allowed = max(max(8 * eps, eps ** (2 / 3)) * largest(expected), 4 * eps * input_scale)
    sizes = np.abs(widened(expected))
    return np.where(np.isfinite(sizes) & (sizes > float(dtype.limits.max)), np.inf, allowed)


def _nudged_results(case: Case, compute: Compute, eps: float) -> Iterator[Sequence[Array]]:
    random = np.random.default_rng(0)
    for _ in range(_NUDGES):
        moves = [2 * eps * random.choice([-1, 1], array.shape) for array in case.inputs]
        for sign in (1, -1):
            inputs = [
                np.asarray(widened(x) * (1 + sign * move)).astype(x.dtype) if is_inexact(x) else x
                for x, move in zip(case.inputs, moves, strict=True)
            ]
            try:
                yield compute(case.with_inputs(inputs))
            except (Fault, OpForgeError):  # the nudge left the op's domain
                continue
