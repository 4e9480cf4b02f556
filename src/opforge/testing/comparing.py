"""Decides whether two results differ by more than rounding explains."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from opforge.data import arrays
from opforge.data.arrays import Array
from opforge.data.dtypes import FLOAT32
from opforge.defs.values import to_bytes
from opforge.errors import OpForgeError
from opforge.support.messages import brief
from opforge.testing.case import Case, eps_of
from opforge.testing.handles import is_boxed
from opforge.testing.report import Fault

Compute: TypeAlias = Callable[[Case], Sequence[Array]]

_NUDGES = 4
_NEARBY = 0.01
_GROSS = 0.01


def difference(
    found: Sequence[Array],
    expected: Sequence[Array],
    names: Sequence[str],
    allowances: Sequence[Any] | None = None,
) -> str | None:
    """The first difference in words, or None. Without `allowances`, only equality will do.

    Handles are not compared: what they hold need not have an `==`.
    """
    for position, (name, ours, theirs) in enumerate(zip(names, found, expected, strict=True)):
        if ours.shape != theirs.shape:
            return f"{name} has shape {list(ours.shape)} against {list(theirs.shape)}"
        if is_boxed(ours) or (ours.dtype == theirs.dtype and ours.tobytes() == theirs.tobytes()):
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
    rival: Compute | None = None,
    names: Sequence[str] | None = None,
) -> str | None:
    """Like `difference`, but allowing for rounding.

    `expected` is what `compute(case)` gave. If that is more precise than `found`, give the
    `rival` that computed `found`. Both are called again only if a fixed tolerance is exceeded.
    """
    names = case.result_names if names is None else names
    if difference(found, expected, names) is None:
        return None
    scale = max([1.0, *(largest(x) for x in case.inputs if is_inexact(x))])
    allowances = [_rounding(*pair, case.eps, scale) for pair in zip(found, expected, strict=True)]
    if case.is_rescaled and _shapes(found) == _shapes(expected):
        allowances = list(map(_grossly, allowances, found, expected))
    detail = difference(found, expected, names, allowances)
    if detail is None or _shapes(found) != _shapes(expected):
        return detail

    # Near a jump or a pole, an input's rounding error may change the result by any amount.
    moves = _nudged(case, compute, 2 * case.eps)
    if any(_shapes(moved) != _shapes(expected) for moved in moves):
        return None
    allowances = _with_spread(allowances, expected, moves, 2)
    if rival:
        # Where terms cancel, rounding leaves a large error. Unlike a fault, it is another at
        # each point nearby.
        def errors(near: Case) -> list[Array]:
            return _errors(rival(near), compute(near))

        nearby = _nudged(case, errors, max(2 * case.eps, _NEARBY))
        allowances = _with_spread(allowances, _errors(found, expected), nearby, 4)
    return difference(found, expected, names, allowances)


def is_inexact(array: Array) -> bool:
    return arrays.dtype_of(array).kind in ("float", "complex")


def is_finite(row: Sequence[Array]) -> bool:
    return all(np.isfinite(widened(array)).all() for array in row if is_inexact(array))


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


def _grossly(allowed: Any, found: Array, expected: Array) -> Any:
    """Right formulas lose digits at large and tiny values, and overflow in different places."""
    if not is_inexact(found):
        return allowed
    allowed = np.maximum(allowed, max(_GROSS * largest(expected), 4 * eps_of(FLOAT32)))
    return np.where(np.isfinite(widened(found)) & np.isfinite(widened(expected)), allowed, np.inf)


def _shapes(results: Sequence[Array]) -> list[tuple[int, ...]]:
    return [array.shape for array in results]


def _errors(found: Sequence[Array], expected: Sequence[Array]) -> list[Array]:
    return [
        np.asarray(widened(a) - widened(b))
        if is_inexact(a) and a.shape == b.shape
        else np.zeros(())
        for a, b in zip(found, expected, strict=True)
    ]


def _with_spread(
    allowances: list[Any], centre: Sequence[Array], others: list[Sequence[Array]], factor: float
) -> list[Any]:
    """The allowances, grown by how far `others` stray from `centre`."""
    grown = []
    for position, (allowed, array) in enumerate(zip(allowances, centre, strict=True)):
        strays = [_distance(x[position], array) for x in others if x[position].shape == array.shape]
        grown.append(allowed + factor * np.max(strays, axis=0) if strays else allowed)
    return grown


def _nudged(case: Case, compute: Compute, distance: float) -> list[Sequence[Array]]:
    """The results where each float input is moved by about this fraction of itself."""
    random, results = np.random.default_rng(0), []
    for _ in range(_NUDGES):
        moves = [
            random.choice([-distance, distance], x.shape) * random.uniform(0.7, 1.3, x.shape)
            for x in case.inputs
        ]
        for sign in (1, -1):
            inputs = [
                np.asarray(widened(x) * (1 + sign * move)).astype(x.dtype) if is_inexact(x) else x
                for x, move in zip(case.inputs, moves, strict=True)
            ]
            with suppress(Fault, OpForgeError):  # the nudge may leave the op's domain
                results.append(compute(case.with_inputs(inputs)))
    return results
