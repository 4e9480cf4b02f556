"""Finite differences along one direction, for every element of a result at once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from opforge.data.arrays import Array
from opforge.errors import OpForgeError
from opforge.testing.case import Case
from opforge.testing.comparing import Compute, is_finite, largest, widened
from opforge.testing.differences import OTHER_STEPS, TOLERANCE
from opforge.testing.point import Point
from opforge.testing.report import Fault

Direction: TypeAlias = Sequence[Array | None]


class _Slopes(NamedTuple):
    """For all the elements in one row. One that is undefined is infinitely uncertain."""

    values: Array
    uncertainty: Array

    def admit(self, slopes: Array, margin: Array | float) -> Array:
        allowed = self.uncertainty + margin + TOLERANCE * np.abs(self.values)
        return np.asarray((np.abs(slopes - self.values) <= allowed) | np.isinf(allowed))


def refutation(
    case: Case,
    compute: Compute,
    direction: Direction,
    claimed: list[Array],
    names: Sequence[str],
    only_finite: bool = False,
) -> str | None:
    """In words, an element of `claimed` that is not the slope of `compute` along `direction`."""
    centre, claims = compute(case), _joined(claimed)
    moved = [x for x, dx in zip(case.inputs, direction, strict=True) if dx is not None]
    scale = min([size for x in moved if (size := largest(x))], default=1.0)
    # A power of two, so that most steps are exact.
    step = 2.0 ** math.floor(math.log2(scale * max(case.eps, 1e-12) ** (1 / 3) / 2))
    margin = 16 * case.eps * largest(claims)
    # One undefined value makes NaN of every derivative that is summed over it.
    is_open = np.isfinite(claims) | (is_finite(centre) and not only_finite)

    estimates = [_estimate(case, compute, direction, centre, step)]
    if not (is_open & ~estimates[0].admit(claims, margin)).any():
        return None
    estimates += [_estimate(case, compute, direction, centre, step * k) for k in OTHER_STEPS]
    # A fine staircase looks like a ramp to long steps alone.
    for a, b in itertools.combinations(estimates, 2):
        is_open &= a.admit(b.values, b.uncertainty)
    wrong = np.flatnonzero(is_open & ~estimates[0].admit(claims, margin))
    if not wrong.size:
        return None
    places = ((x, i) for x, y in zip(names, claimed, strict=True) for i in np.ndindex(y.shape))
    name, index = next(itertools.islice(places, int(wrong[0]), None))
    claim, slope = claims[wrong[0]], estimates[0].values[wrong[0]]
    return f"{name}{list(index) or ''} is {claim:.6g}, but finite differences give {slope:.6g}"


def all_around(point: Point, fault_at: Callable[[Point], str | None]) -> str | None:
    """The fault at a point, if it recurs nearby. Where kinks meet, any value is a convention."""
    if not (detail := fault_at(point)):
        return None
    random = np.random.default_rng(point.seed)
    for _ in range(2):
        try:
            if not fault_at(point.nearby(random)):
                return None
        except (Fault, ValueError):  # the shift left the op's domain, so the first verdict stands
            continue
    return detail


def _estimate(
    case: Case, compute: Compute, direction: Direction, centre: Sequence[Array], step: float
) -> _Slopes:
    """From five points."""
    middle = _joined(centre)
    rows, unknown = [], _Slopes(np.zeros_like(middle), np.full(middle.shape, np.inf))
    for distance in step * np.array([-2, -1, 1, 2]):
        inputs = [
            x if dx is None else np.asarray(widened(x) + distance * widened(dx)).astype(x.dtype)
            for x, dx in zip(case.inputs, direction, strict=True)
        ]
        try:
            found = compute(case.with_inputs(inputs))
        except (Fault, OpForgeError):
            return unknown
        if [x.shape for x in found] != [x.shape for x in centre]:
            return unknown
        rows.append(_joined(found))
    slopes = np.diff([*rows[:2], middle, *rows[2:]], axis=0) / step
    values = np.array([-1, 7, 7, -1]) @ slopes / 12
    # On a smooth curve the four slopes lie on a line. A kink, a jump or noise bends it.
    bend = np.abs(np.diff(slopes, 2, axis=0)).max(axis=0)
    reach = max(largest(x) for x, dx in zip(case.inputs, direction, strict=True) if dx is not None)
    size = np.abs(middle) + max(1.0, reach) * np.maximum(1.0, np.abs(values))
    uncertainty = 2 * bend + 2 * case.eps * size / step
    is_known = np.isfinite(uncertainty)
    return _Slopes(np.where(is_known, values, 0), np.where(is_known, uncertainty, np.inf))


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([widened(array).ravel() for array in arrays])
