"""Winograd's F(4x4, 3x3): 36 products give a tile of 16 pixels, where a direct sum takes 144.

Image and filter are polynomials, evaluated at 0, ±A, ±B and infinity. These points lose less
precision than the usual ±1 and ±2, and cost no more.
"""

import numpy as np
from numba import types

from opforge_kernels.fast.jobs import LANES, MAX_BLOCK, PANEL, Floats, Winograd, WinogradFilter
from opforge_kernels.fast.loops.output import finish
from opforge_kernels.fast.loops.pointers import next_line, stack
from opforge_kernels.fast.loops.tiles import ROWS, Rows, multiply
from opforge_kernels.fast.loops.vectors import (
    Vector,
    absolute,
    fma,
    load,
    load_some,
    splat,
    store,
    total,
)
from opforge_kernels.fast.native.compiler import inline

_A, _B = 0.625, 1.5
_AA, _BB = _A * _A, _B * _B
_POINTS = 36
_MAX_CONTRAST = 4096

_new_square = stack(types.float32, _POINTS * LANES)
_new_starts, _new_offset = stack(types.int64, MAX_BLOCK + ROWS), stack(types.int64, 1)


@inline
def _spread_filter(g: Floats, g_step: int, count: int, out: Floats, step: int) -> None:
    g0, g1 = load_some(g, count), load_some(g + g_step, count)
    g2 = load_some(g + 2 * g_step, count)
    even_a, even_b = fma(g2, _AA, g0), fma(g2, _BB, g0)
    store(out, g0 * (1 / (_AA * _BB)))
    store(out + step, fma(g1, _A, even_a) * (0.5 / (_AA * (_AA - _BB))))
    store(out + 2 * step, fma(g1, -_A, even_a) * (0.5 / (_AA * (_AA - _BB))))
    store(out + 3 * step, fma(g1, _B, even_b) * (0.5 / (_BB * (_BB - _AA))))
    store(out + 4 * step, fma(g1, -_B, even_b) * (0.5 / (_BB * (_BB - _AA))))
    store(out + 5 * step, g2)


@inline
def _spread_pixels(d: Floats, d_step: int, out: Floats, step: int) -> None:
    d0, d1, d2, d3, d4, d5 = _six(d, d_step)
    even_a, odd_a = fma(d2, -_BB, d4), fma(d1, -_BB, d3)
    even_b, odd_b = fma(d2, -_AA, d4), fma(d1, -_AA, d3)
    store(out, fma(d0, _AA * _BB, fma(d2, -_AA - _BB, d4)))
    store(out + step, fma(odd_a, _A, even_a))
    store(out + 2 * step, fma(odd_a, -_A, even_a))
    store(out + 3 * step, fma(odd_b, _B, even_b))
    store(out + 4 * step, fma(odd_b, -_B, even_b))
    store(out + 5 * step, fma(d1, _AA * _BB, fma(d3, -_AA - _BB, d5)))


@inline
def _gather_pixels(m: Floats, m_step: int, out: Floats, step: int) -> Vector:
    """Gives the sum of the four results, which is finite only if they all are."""
    m0, m1, m2, m3, m4, m5 = _six(m, m_step)
    even_a, odd_a, even_b, odd_b = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    y0, y1 = m0 + even_a + even_b, fma(odd_a, _A, odd_b * _B)
    y2, y3 = fma(even_a, _AA, even_b * _BB), fma(odd_a, _AA * _A, fma(odd_b, _BB * _B, m5))
    store(out, y0)
    store(out + step, y1)
    store(out + 2 * step, y2)
    store(out + 3 * step, y3)
    return (y0 + y1) + (y2 + y3)


@inline
def _six(x: Floats, step: int) -> tuple[Vector, ...]:
    x0, x1, x2 = load(x), load(x + step), load(x + 2 * step)
    return x0, x1, x2, load(x + 3 * step), load(x + 4 * step), load(x + 5 * step)


def transform_filter(job: WinogradFilter, task: int, thread: int) -> None:
    tap, matrix, half = job.inputs * job.outputs, job.inputs * PANEL, _new_square()
    for c in range(job.inputs):
        for j in range(0, PANEL, LANES):
            column = task * PANEL + j
            taps, count = job.filter + (c * job.outputs + column), max(job.outputs - column, 0)
            out = job.panels + (task * _POINTS * matrix + c * PANEL + j)
            for x in range(3):
                _spread_filter(taps + x * tap, 3 * tap, count, half + x * LANES, 3 * LANES)
            for y in range(6):
                _spread_filter(half + y * 3 * LANES, LANES, LANES, out + y * 6 * matrix, matrix)


def convolve(job: Winograd, task: int, thread: int) -> None:
    channels, columns = job.channels, job.output.columns
    group, block = divmod(task, -(-job.tiles // job.block))
    top = block * job.block
    count = min(job.tiles - top, job.block)
    step = _POINTS * channels + LANES  # the odd vector keeps rows out of each other's cache sets
    spread = next_line(job.scratch + thread * job.scratch_size)
    sums = spread + job.block * step
    starts, offset = _new_starts(), _new_offset()
    offset[0] = 0
    for i in range(count + ROWS):
        starts[i] = min(i, count - 1) * step
    for i in range(count):
        _spread_tile(job, top + i, spread + i * step)

    start = group * job.group * PANEL
    for left in range(start, min(start + job.group * PANEL, columns), PANEL):
        for point in range(_POINTS):
            rows = Rows(spread + point * channels, starts, offset, 1, channels)
            panel = job.panels + (left * _POINTS + point * PANEL) * channels
            for first in range(0, count, ROWS):
                out = sums + (first * _POINTS + point) * PANEL
                multiply(rows, first, count, panel, columns - left, out, _POINTS * PANEL)
        for i in range(count):
            for j in range(0, min(columns - left, PANEL), LANES):
                if not _gather_tile(job, top + i, sums + (i * _POINTS * PANEL + j), left + j):
                    job.unsound[0] = 1


@inline
def _corner(job: Winograd, tile: int) -> tuple[int, int, int]:
    """The image, row and column of a tile's first pixel in the output."""
    line, x = divmod(tile, (job.across.steps + 3) // 4)
    image, y = divmod(line, (job.down.steps + 3) // 4)
    return image, 4 * y, 4 * x


@inline
def _spread_tile(job: Winograd, tile: int, out: Floats) -> None:
    height, width, channels = job.down.size, job.across.size, job.channels
    image, top, left = _corner(job, tile)
    top, left = top - job.down.before, left - job.across.before
    corner = job.images + ((image * height + top) * width + left) * channels
    is_inside = 0 <= top <= height - 6 and 0 <= left <= width - 6
    copy, half = _new_square(), _new_square()
    for c in range(0, channels, LANES):
        pixels, down, across = corner + c, width * channels, channels
        if not is_inside:
            for y in range(6):
                for x in range(6):
                    exists = 0 <= top + y < height and 0 <= left + x < width
                    pixel = load(pixels + (y * down + x * across)) if exists else splat(0)
                    store(copy + (y * 6 + x) * LANES, pixel)
            pixels, down, across = copy, 6 * LANES, LANES
        for x in range(6):
            _spread_pixels(pixels + x * across, down, half + x * LANES, 6 * LANES)
        for y in range(6):
            _spread_pixels(half + y * 6 * LANES, LANES, out + (y * 6 * channels + c), channels)


@inline
def _gather_tile(job: Winograd, tile: int, sums: Floats, column: int) -> bool:
    """Whether the results can be trusted.

    Every pixel of a tile gets some rounding error from every other. So one that is not finite
    spoils them all, and a huge one swamps those that it should not reach, which include a corner.
    """
    height, width = job.down.steps, job.across.steps
    image, top, left = _corner(job, tile)
    rows, columns = min(height - top, 4), min(width - left, 4)
    half, line = _new_square(), _new_square()
    sizes, quietest = splat(0), np.float32(np.inf)
    for x in range(6):
        _gather_pixels(sums + x * PANEL, 6 * PANEL, half + x * LANES, 6 * LANES)
    for y in range(rows):
        sizes += absolute(_gather_pixels(half + y * 6 * LANES, LANES, line, LANES))
        if y == 0 or y == rows - 1:
            first, last = absolute(load(line)), absolute(load(line + (columns - 1) * LANES))
            quietest = min(quietest, total(first), total(last))
        finish(job.output, line, LANES, (image * height + top + y) * width + left, columns, column)
    return bool(total(sizes) <= _MAX_CONTRAST * quietest and total(sizes) < np.inf)
