"""Finite differences that know how far they can be trusted."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opforge.data.arrays import Array
from opforge.errors import OpForgeError
from opforge.testing.case import Case, Route, eps_of
from opforge.testing.comparing import largest, widened
from opforge.testing.report import Fault

TOLERANCE = 2e-3
"""The relative error of a gradient that passes, beyond the uncertainty of the estimate."""

OTHER_STEPS = (16, 1 / 16, 1 / 256)
"""A long step rises above rounding, and a short one fits between kinks."""


def parts(array: Array) -> Array:
    """The real numbers in an array, in one row. It is a view, if the array is dense."""
    row = array.ravel()
    return row.view(row.real.dtype) if row.dtype.kind == "c" else row


class Estimate(NamedTuple):
    slope: float
    uncertainty: float

    def admits(self, slope: float, margin: float = 0.0) -> bool:
        return abs(slope - self.slope) <= self.uncertainty + margin + TOLERANCE * abs(self.slope)

    @property
    def is_sharp(self) -> bool:
        return self.uncertainty <= TOLERANCE * abs(self.slope)


class Objective:
    """The sum of a case's outputs times `weights`, as a function of one input element.

    A complex number counts as its two parts, each a real number with a weight and an offset.
    """

    def __init__(
        self, case: Case, route: Route, outputs: Sequence[Array], weights: Sequence[Array | None]
    ) -> None:
        self._case, self._route = case, route
        self._counted = [i for i, weight in enumerate(weights) if weight is not None]
        self._shapes = [output.shape for output in outputs]
        weight = self._joined(weights)
        self._live = weight != 0
        self._weight, self._centre = weight[self._live], self._joined(outputs)[self._live]
        self._eps = case.eps

    def refute(self, position: int, offset: int, claimed: float) -> Estimate | None:
        """An estimate of one partial derivative that rules out `claimed`, if there is one."""
        scale = largest(self._case.inputs[position]) or 1.0
        step = scale * max(self._eps, 1e-12) ** (1 / 3) / 2
        first = self._estimate(position, offset, step, scale)
        if first and first.admits(claimed) and (first.is_sharp or first.slope == claimed):
            return None
        others = [self._estimate(position, offset, step * k, scale) for k in OTHER_STEPS]
        estimates = [estimate for estimate in (first, *others) if estimate]
        pairs = itertools.combinations(estimates, 2)
        # A fine staircase looks like a ramp to long steps alone.
        if not estimates or not all(a.admits(b.slope, b.uncertainty) for a, b in pairs):
            return None
        best = min(estimates, key=lambda estimate: estimate.uncertainty)
        return None if best.admits(claimed) else best

    def _estimate(self, position: int, offset: int, step: float, scale: float) -> Estimate | None:
        """From five points. None if one is outside the op's domain."""
        array = parts(self._case.inputs[position])
        centre = float(array[offset])
        resolution = eps_of(self._case.binding.input_types[position]) * abs(centre)
        if not 4 * resolution < step < scale / 4:
            return None
        points = widened((centre + step * np.arange(-2, 3)).astype(array.dtype))
        rows = []
        for point in points[[0, 1, 3, 4]]:
            row = self._outputs_at(position, offset, point)
            if row is None:
                return None
            rows.append(row - self._centre)
        changes = np.array(rows)
        a, b, c, d = changes @ self._weight
        slopes = np.array([b - a, -b, c, d - c]) / np.diff(points)
        if not np.isfinite(slopes).all():
            return None
        # On a smooth curve the four slopes lie on a line. A kink, a jump or noise bends it.
        bend = np.abs(np.diff(slopes, 2)).max()
        sizes = np.abs(self._weight * self._centre)
        size = max(sizes[changes.any(axis=0)].sum(), sizes.max(initial=0), min(1, scale))
        slope = slopes @ np.array([-1, 7, 7, -1]) / 12
        return Estimate(float(slope), float(2 * bend + 2 * self._eps * size / step))

    def _outputs_at(self, position: int, offset: int, value: float) -> Array | None:
        inputs = list(self._case.inputs)
        inputs[position] = inputs[position].copy()
        parts(inputs[position])[offset] = value
        try:
            outputs = self._route.run(self._case.with_inputs(inputs))
        except (Fault, OpForgeError):
            return None
        if [output.shape for output in outputs] != self._shapes:
            return None
        return np.extract(self._live, self._joined(outputs))

    def _joined(self, arrays: Sequence[Array | None]) -> Array:
        return np.concatenate([parts(widened(np.asarray(arrays[i]))) for i in self._counted])
