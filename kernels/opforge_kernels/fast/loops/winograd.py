"""Winograd's F(4x4, 3x3): 36 products give a tile of 16 pixels, where a direct sum takes 144.

Image and filter are polynomials, evaluated at 0, ±A, ±B and infinity. These points lose less
precision than the usual ±1 and ±2, and cost no more. `fast.winograd` explains the guard.
"""

import numpy as np
from numba import types

from opforge_kernels.fast.jobs import (
    FAINTEST,
    LANES,
    MATRICES,
    MAX_BLOCK,
    NOISE,
    PANEL,
    POINTS,
    SIGNAL,
    Floats,
    Mend,
    Winograd,
    WinogradFilter,
)
from opforge_kernels.fast.loops.functions import at_most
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
    sqrt,
    store,
    total,
    where,
)
from opforge_kernels.fast.native.compiler import inline

_A, _B = 0.625, 1.5
_AA, _BB = _A * _A, _B * _B
_MAX_NOISE = 128
"""As a multiple of the signal. Nearly every tile of a trained network's activations has less."""

_new_square = stack(types.float32, POINTS * LANES)
_new_sums = stack(types.float32, (16 + ROWS) * PANEL)
_new_starts, _new_offsets = stack(types.int64, MAX_BLOCK + ROWS), stack(types.int64, 3)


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
            out = job.panels + (task * MATRICES * matrix + c * PANEL + j)
            for x in range(3):
                _spread_filter(taps + x * tap, 3 * tap, count, half + x * LANES, 3 * LANES)
            for y in range(6):
                _spread_filter(half + y * 3 * LANES, LANES, LANES, out + y * 6 * matrix, matrix)


def convolve(job: Winograd, task: int, thread: int) -> None:
    channels, columns = job.channels, job.output.columns
    group, block = divmod(task, -(-job.tiles // job.block))
    top = block * job.block
    count = min(job.tiles - top, job.block)
    step = MATRICES * channels + LANES  # the odd vector keeps rows out of each other's cache sets
    spread = next_line(job.scratch + thread * job.scratch_size)
    sums = spread + job.block * step
    starts, offset = _new_starts(), _new_offsets()
    offset[0] = 0
    for i in range(count + ROWS):
        starts[i] = min(i, count - 1) * step
    for i in range(count):
        _spread_tile(job, top + i, spread + i * step)

    start = group * job.group * PANEL
    for left in range(start, min(start + job.group * PANEL, columns), PANEL):
        for matrix in range(MATRICES):
            rows = Rows(spread + matrix * channels, starts, offset, 1, channels)
            panel = job.panels + (left * MATRICES + matrix * PANEL) * channels
            for first in range(0, count, ROWS):
                out = sums + (first * MATRICES + matrix) * PANEL
                multiply(rows, first, count, panel, columns - left, out, MATRICES * PANEL)
        for i in range(count):
            for j in range(0, min(columns - left, PANEL), LANES):
                products = sums + (i * MATRICES * PANEL + j)
                if not (_is_clear(products) and _gather_tile(job, top + i, products, left + j)):
                    job.unsound[left // PANEL * job.tiles + top + i] = 1


def mend(job: Mend, task: int, thread: int) -> None:
    whole = job.convolution
    channels, columns = whole.channels, whole.output.columns
    panel, tile = divmod(job.parts[task], whole.tiles)
    pixels = next_line(whole.scratch + thread * whole.scratch_size)
    for c in range(0, channels, LANES):
        _copy_tile(whole, tile, c, pixels + c, channels)
    starts, offsets, sums = _new_starts(), _new_offsets(), _new_sums()
    for i in range(16 + ROWS):
        starts[i] = (i // 4 % 4 * 6 + i % 4) * channels
    for y in range(3):
        offsets[y] = y * 6 * channels
    patches, left = Rows(pixels, starts, offsets, 3, 3 * channels), panel * PANEL
    weights = job.panels + left * 9 * channels
    corner, height, width = _outputs(whole, tile)
    for first in range(0, 4 * height, ROWS):
        multiply(patches, first, 4 * height, weights, columns - left, sums + first * PANEL, PANEL)
    for y in range(height):
        for j in range(0, min(columns - left, PANEL), LANES):
            line = sums + (4 * y * PANEL + j)
            finish(whole.output, line, PANEL, corner + y * whole.across.steps, width, left + j)


@inline
def _corner(job: Winograd, tile: int) -> tuple[int, int, int]:
    """The image, row and column of a tile's first pixel in the output."""
    line, x = divmod(tile, (job.across.steps + 3) // 4)
    image, y = divmod(line, (job.down.steps + 3) // 4)
    return image, 4 * y, 4 * x


@inline
def _outputs(job: Winograd, tile: int) -> tuple[int, int, int]:
    """The position of a tile's first pixel in the output, and how many rows and columns exist."""
    height, width = job.down.steps, job.across.steps
    image, top, left = _corner(job, tile)
    return (image * height + top) * width + left, min(height - top, 4), min(width - left, 4)


@inline
def _inputs(job: Winograd, tile: int) -> tuple[Floats, int, int]:
    """The address, row and column of the first of a tile's 6x6 inputs, which may be padding."""
    image, top, left = _corner(job, tile)
    top, left = top - job.down.before, left - job.across.before
    position = (image * job.down.size + top) * job.across.size + left
    return job.images + position * job.channels, top, left


@inline
def _copy_tile(job: Winograd, tile: int, channel: int, out: Floats, step: int) -> None:
    """A vector of each of its inputs, with zeros for padding."""
    height, width = job.down.size, job.across.size
    corner, top, left = _inputs(job, tile)
    for y in range(6):
        for x in range(6):
            exists = 0 <= top + y < height and 0 <= left + x < width
            pixel = corner + ((y * width + x) * job.channels + channel)
            store(out + (y * 6 + x) * step, load(pixel) if exists else splat(0))


@inline
def _spread_tile(job: Winograd, tile: int, out: Floats) -> None:
    height, width, channels = job.down.size, job.across.size, job.channels
    corner, top, left = _inputs(job, tile)
    _, rows, columns = _outputs(job, tile)
    is_inside = 0 <= top <= height - 6 and 0 <= left <= width - 6
    copy, half = _new_square(), _new_square()
    for c in range(0, channels, LANES):
        pixels, down, across = corner + c, width * channels, channels
        if not is_inside:
            _copy_tile(job, tile, c, copy, LANES)
            pixels, down, across = copy, 6 * LANES, LANES
        for x in range(6):
            _spread_pixels(pixels + x * across, down, half + x * LANES, 6 * LANES)
        for y in range(6):
            _spread_pixels(half + y * 6 * LANES, LANES, out + (y * 6 * channels + c), channels)
        energy, quietest = _measure(pixels, down, across, rows, columns)
        store(out + (NOISE * channels + c), energy)
        store(out + (SIGNAL * channels + c), quietest)


@inline
def _measure(
    pixels: Floats, down: int, across: int, rows: int, columns: int
) -> tuple[Vector, Vector]:
    """The sum of the squares of a tile's inputs, and the least sum of magnitudes in a window."""
    thirds = _new_square()
    energy, size, quietest = splat(0), splat(0), splat(np.inf)
    for x in range(6):
        d0, d1, d2, d3, d4, d5 = _six(pixels + x * across, down)
        energy += fma(d0, d0, fma(d1, d1, d2 * d2)) + fma(d3, d3, fma(d4, d4, d5 * d5))
        sums = _threes(
            absolute(d0), absolute(d1), absolute(d2), absolute(d3), absolute(d4), absolute(d5)
        )
        size += sums[0] + sums[3]
        for y in range(4):
            store(thirds + (y * 6 + x) * LANES, sums[y])
    for y in range(rows):
        windows = _threes(*_six(thirds + y * 6 * LANES, LANES))
        least = windows[0]
        for x in range(1, 4):
            least = at_most(least, windows[x]) if x < columns else least
        quietest = at_most(quietest, least)
    return energy + where(size > 0, FAINTEST, 0), quietest


@inline
def _threes(a: Vector, b: Vector, c: Vector, d: Vector, e: Vector, f: Vector) -> tuple[Vector, ...]:
    return a + (b + c), (b + c) + d, c + (d + e), (d + e) + f


@inline
def _is_clear(products: Floats) -> bool:
    """Whether the noise is small beside the signal. It is not if either is NaN or infinite."""
    excess = sqrt(load(products + NOISE * PANEL)) - load(products + SIGNAL * PANEL) * _MAX_NOISE
    return bool(total(excess + absolute(excess)) == 0)


@inline
def _gather_tile(job: Winograd, tile: int, products: Floats, column: int) -> bool:
    """Whether the results are finite, as they may not be where a direct sum's are."""
    corner, rows, columns = _outputs(job, tile)
    half, line, sums = _new_square(), _new_square(), splat(0)
    for x in range(6):
        _gather_pixels(products + x * PANEL, 6 * PANEL, half + x * LANES, 6 * LANES)
    for y in range(rows):
        sums += _gather_pixels(half + y * 6 * LANES, LANES, line, LANES)
        finish(job.output, line, LANES, corner + y * job.across.steps, columns, column)
    return bool(total(absolute(sums)) < np.inf)
