"""Softmax and layer norm, a row at a time."""

import numpy as np

from opforge_kernels.fast.jobs import LANES, MAX_TERMS, Floats, LayerNorm, Softmax
from opforge_kernels.fast.loops import pointers  # noqa: F401 (it gives pointers their `+`)
from opforge_kernels.fast.loops.functions import at_least, exp_of_negative, log
from opforge_kernels.fast.loops.vectors import (
    Vector,
    first,
    fma,
    greatest,
    load_some,
    splat,
    sqrt,
    store_some,
    total,
    where,
)
from opforge_kernels.fast.native.compiler import inline

_RUN = MAX_TERMS // 2 * LANES
"""Long rows are summed in runs of this many, and the runs' totals in float64."""


@inline
def _peak(x: Floats, count: int) -> Vector:
    peaks = splat(-np.inf)
    for i in range(0, count, LANES):
        peaks = at_least(peaks, where(first(count - i), load_some(x + i, count - i), -np.inf))
    return splat(greatest(peaks))


@inline
def exponentiate(x: Floats, count: int, peak: Vector, y: Floats) -> float:
    """Set `y` to `exp(x - peak)`. Gives `sum(y)`, which is NaN if any `x` is."""
    whole = 0.0
    for start in range(0, count, _RUN):
        sums = splat(0)
        for i in range(start, min(start + _RUN, count), LANES):
            weights = exp_of_negative(load_some(x + i, count - i) - peak)
            if count - i < LANES:
                weights = where(first(count - i), weights, 0)
            store_some(y + i, weights, count - i)
            sums += weights
        whole += total(sums)
    return whole


def softmax(job: Softmax, task: int, thread: int) -> None:
    count = job.columns
    for row in range(task * job.block, min((task + 1) * job.block, job.rows)):
        x, y = job.x + row * count, job.y + row * count
        peak = _peak(x, count)
        whole = splat(exponentiate(x, count, peak, y))
        if job.logarithm:
            shift = log(whole)
            for i in range(0, count, LANES):
                store_some(y + i, load_some(x + i, count - i) - peak - shift, count - i)
        else:
            for i in range(0, count, LANES):
                store_some(y + i, load_some(y + i, count - i) * (1 / whole), count - i)


@inline
def _mean(x: Floats, count: int, centre: Vector, rest: Vector, squared: bool) -> Vector:
    """The mean of `x - centre - rest`, or of its square."""
    whole = 0.0
    for start in range(0, count, _RUN):
        sums = splat(0)
        for i in range(start, min(start + _RUN, count), LANES):
            offsets = where(first(count - i), load_some(x + i, count - i) - centre - rest, 0)
            sums = fma(offsets, offsets, sums) if squared else sums + offsets
        whole += total(sums)
    return splat(whole) / count


def layer_norm(job: LayerNorm, task: int, thread: int) -> None:
    count = job.columns
    for row in range(task * job.block, min((task + 1) * job.block, job.rows)):
        x, y = job.x + row * count, job.y + row * count
        mean = _mean(x, count, splat(0), splat(0), False)
        # The rounding of a mean that is far from zero can be large beside the row's spread.
        rest = _mean(x, count, mean, splat(0), False)
        gain = 1 / sqrt(_mean(x, count, mean, rest, True) + job.epsilon)
        for i in range(0, count, LANES):
            left = count - i
            standard = (load_some(x + i, left) - mean - rest) * gain
            scale, offset = load_some(job.scale + i, left), load_some(job.offset + i, left)
            store_some(y + i, fma(standard, scale, offset), left)
