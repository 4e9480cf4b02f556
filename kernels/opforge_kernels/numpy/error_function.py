"""erf and erfc on whole arrays, which NumPy lacks.

Each is a table of Taylor polynomials, one for every multiple of a small step. The constant
terms come from `math`, and the rest from the recurrence that the derivatives obey.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opforge_kernels.numpy.pointwise import Array

_STEPS_PER_UNIT = 256  # a power of two, so that centres, their squares and offsets are exact


class _PiecewiseTaylor:
    """A function on `[low, high]` whose derivative is `slope * exp(-x * x)`."""

    def __init__(
        self,
        function: Callable[[float], float],
        slope: float,
        bounds: tuple[int, int],
        degree: int,
        dtype: np.dtype[Any],
    ) -> None:
        self._low, self._high = bounds
        steps = np.arange(self._low * _STEPS_PER_UNIT, self._high * _STEPS_PER_UNIT + 1)
        centres = steps / _STEPS_PER_UNIT
        terms = [np.array([function(x) for x in centres]), slope * np.exp(-centres * centres)]
        for n in range(2, degree + 1):  # from f'' = -2 x f'
            terms.append(-2 * (centres * terms[-1] + (n - 2) / (n - 1) * terms[-2]) / n)
        self._terms = np.array(terms, dtype)

    def __call__(self, x: Array) -> Any:
        offset = x.clip(self._low, self._high)
        step = np.rint(offset * _STEPS_PER_UNIT)
        offset -= step / _STEPS_PER_UNIT
        row = (step - self._low * _STEPS_PER_UNIT).astype(np.intp)
        # NaN gives a wild row, which "clip" tames, and reaches the result through the offset.
        total = self._terms[-1].take(row, mode="clip")
        for term in self._terms[-2::-1]:
            total *= offset
            total += term.take(row, mode="clip")
        return total


# Beyond its bounds each function is constant in double precision. The degrees are the lowest
# whose error is below rounding; erfc needs more because its tail falls so steeply.


@functools.cache
def _erf_table(dtype: np.dtype[Any]) -> _PiecewiseTaylor:
    degree = 5 if dtype == np.float64 else 3
    return _PiecewiseTaylor(math.erf, 2 / math.sqrt(math.pi), (-6, 6), degree, dtype)


@functools.cache
def _erfc_table(dtype: np.dtype[Any]) -> _PiecewiseTaylor:
    degree = 9 if dtype == np.float64 else 4
    return _PiecewiseTaylor(math.erfc, -2 / math.sqrt(math.pi), (-6, 28), degree, dtype)


def erf(x: Array) -> Any:
    return np.copysign(_erf_table(x.dtype)(x), x)  # which keeps the sign of a zero


def erfc(x: Array) -> Any:
    return _erfc_table(x.dtype)(x)
