"""Attention, a few queries at a time, so that their scores never leave the cache."""

import numpy as np
from numba import types

from opforge_kernels.fast.jobs import LANES, PANEL, Attention, Floats, Strided
from opforge_kernels.fast.loops.functions import at_least
from opforge_kernels.fast.loops.normalisation import exponentiate
from opforge_kernels.fast.loops.pointers import address_of, next_line, stack
from opforge_kernels.fast.loops.products import pack_panel
from opforge_kernels.fast.loops.tiles import ROWS, Rows, multiply
from opforge_kernels.fast.loops.vectors import (
    first,
    greatest,
    load,
    load_some,
    splat,
    store,
    store_some,
    where,
)
from opforge_kernels.fast.native.compiler import inline

_new_starts, _new_sums = stack(types.int64, ROWS), stack(types.float32, ROWS * PANEL)


def attend(job: Attention, task: int, thread: int) -> None:
    head, block = divmod(task, -(-job.rows // job.block))
    depth, length, width = job.depth, job.length, job.width
    keys = next_line(job.scratch + thread * job.scratch_size)
    values = _pack(job, job.keys, head, depth, length, keys)
    scores = _pack(job, job.values, head, length, width, values)
    step = -(-length // PANEL) * PANEL
    starts, offset, sums = _new_starts(), _new_starts(), _new_sums()
    offset[0], shares = 0, _new_sums()
    stop = min((block + 1) * job.block, job.rows)
    for top in range(block * job.block, stop, ROWS):
        count = min(stop - top, ROWS)
        for i in range(ROWS):
            starts[i] = min(i, count - 1) * job.queries.step2
        queries = Rows(_row(job, job.queries, head, top), starts, offset, 1, depth)
        for left in range(0, length, PANEL):
            multiply(queries, 0, count, keys + left * depth, length - left, scores + left, step)
        for i in range(count):
            shares[i] = 1 / _weigh(job, scores + i * step, _row(job, job.mask, head, top + i))

        for i in range(ROWS):
            starts[i] = min(i, count - 1) * step
        weights = Rows(scores, starts, offset, 1, length)
        for left in range(0, width, PANEL):
            multiply(weights, 0, count, values + left * length, width - left, sums, PANEL)
            for i in range(count):
                y = _row(job, job.y, head, top + i) + left
                for j in range(0, min(width - left, PANEL), LANES):
                    store_some(y + j, load(sums + (i * PANEL + j)) * shares[i], width - left - j)


@inline
def _row(job: Attention, array: Strided, head: int, row: int) -> Floats:
    batch, head = divmod(head, job.heads)
    return array.data + (batch * array.step0 + head * array.step1 + row * array.step2)


@inline
def _pack(
    job: Attention, array: Strided, head: int, rows: int, columns: int, panels: Floats
) -> Floats:
    """Gives the end of what it wrote."""
    for left in range(0, columns, PANEL):
        matrix = _row(job, array, head, 0) + left * array.step3
        pack_panel(matrix, rows, columns - left, array.step2, array.step3, panels)
        panels = panels + rows * PANEL
    return panels


@inline
def _weigh(job: Attention, scores: Floats, mask: Floats) -> float:
    """Turn scores into a softmax that is yet to be divided by its sum, and give that sum."""
    peaks = splat(-np.inf)
    for i in range(0, job.length, LANES):
        scaled = load(scores + i) * job.scale
        if address_of(job.mask.data):
            scaled += load_some(mask + i, job.length - i)
        if job.length - i < LANES:
            scaled = where(first(job.length - i), scaled, -np.inf)
        store(scores + i, scaled)
        peaks = at_least(peaks, scaled)
    whole = float(exponentiate(scores, job.length, splat(greatest(peaks)), scores))
    if job.zeroes_nan and np.isnan(whole):
        for i in range(0, job.length, LANES):
            store(scores + i, 0)
        return 1.0
    return whole
