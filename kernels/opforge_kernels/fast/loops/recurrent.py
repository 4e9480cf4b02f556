"""The steps of recurrent layers."""

from numba import types

from opforge_kernels.fast.jobs import LANES, MAX_TERMS, PANEL, Floats, Ints
from opforge_kernels.fast.loops.functions import sigmoid, tanh
from opforge_kernels.fast.loops.pointers import stack
from opforge_kernels.fast.loops.sharing import (
    EAGER_POLLS,
    exchange,
    fetch_and_add,
    read_shared,
    yield_cpu,
)
from opforge_kernels.fast.loops.tiles import ROWS, Rows, multiply
from opforge_kernels.fast.loops.vectors import (
    Vector,
    fma,
    load,
    load_some,
    splat,
    store,
    store_some,
)
from opforge_kernels.fast.native.compiler import inline
from opforge_kernels.fast.native.pool import LINE
from opforge_kernels.fast.recurrent_jobs import MAX_BLOCK, Recur
from opforge_ops.recurrent import GATES

_GRU, _LSTM = GATES["GRU"], GATES["LSTM"]
_GATE = (MAX_BLOCK + ROWS) * PANEL
"""The room for one gate's products."""
_new_products, _new_starts = (
    stack(types.float32, _LSTM * _GATE),
    stack(types.int64, MAX_BLOCK + ROWS),
)


def recur(job: Recur, task: int, thread: int) -> None:
    """In each step, do this task's group and then any that no thread has claimed.

    So a thread waits only for work that is under way, and never for a task that has not started.
    """
    block, own = divmod(task, job.groups)
    done = job.done + block * LINE
    for step in range(read_shared(done) // job.groups, job.stop[0]):
        _wait_for(done, step * job.groups)
        for turn in range(job.groups):
            group = (own + turn) % job.groups
            claim = job.claims + ((block * job.groups + group) * job.steps + step)
            if not (read_shared(claim) or exchange(claim, 1)):
                _take_step(job, step, block * job.block, group)
                fetch_and_add(done, 1)


@inline
def _wait_for(counter: Ints, count: int) -> None:
    polls = 0
    while read_shared(counter) < count:
        polls += 1
        if polls > EAGER_POLLS:
            yield_cpu()


@inline
def _take_step(job: Recur, step: int, top: int, group: int) -> None:
    units, panels, rows = job.units, -(-job.units // PANEL), min(job.batch - top, job.block)
    first, last = group * panels // job.groups, (group + 1) * panels // job.groups - 1
    products, starts = _new_products(), _new_starts()
    for row in range(rows + ROWS):
        starts[row] = row * units if row < rows else 0
    h = Rows(job.states + (step % 2 * job.batch + top) * units, starts, starts, 1, units)
    for panel in range(first, last + 1):
        # Turning back at each step starts on the weights that are still in the cache.
        left = (first + last - panel if step % 2 else panel) * PANEL
        for gate in range(job.gates):
            weights, sums = (
                job.panels + (left * job.gates + gate * PANEL) * units,
                products + gate * _GATE,
            )
            if rows == 1:
                _multiply_row(h.data, units, weights, sums)
            else:
                for row in range(0, rows, ROWS):
                    multiply(h, row, rows, weights, PANEL, sums + row * PANEL, PANEL)
        for row in range(rows):
            for j in range(0, min(units - left, PANEL), LANES):
                _advance(job, step, top + row, left + j, products + (row * PANEL + j))


@inline
def _multiply_row(row: Floats, depth: int, panel: Floats, sums: Floats) -> None:
    left = right = splat(0)
    for start in range(0, depth, MAX_TERMS):
        left_part = right_part = splat(0)
        for k in range(start, min(start + MAX_TERMS, depth)):
            left_part = fma(row[k], load(panel + k * PANEL), left_part)
            right_part = fma(row[k], load(panel + (k * PANEL + LANES)), right_part)
        left, right = left + left_part, right + right_part
    store(sums, left)
    store(sums + LANES, right)


@inline
def _advance(job: Recur, step: int, sequence: int, unit: int, products: Floats) -> None:
    """Update a vector of one sequence's units."""
    t = job.steps - 1 - step if job.reverse else step
    units, count, place = job.units, job.units - unit, t * job.batch + sequence
    state, size = job.states + (sequence * units + unit), job.batch * units
    sums = job.sums + (place * job.gates * units + unit)
    h, is_running = load_some(state + step % 2 * size, count), t < job.lengths[sequence]
    if is_running and job.gates == _LSTM:
        input = sigmoid(_gate(sums, products, units, count, 0))
        forget = sigmoid(_gate(sums, products, units, count, 2))
        c = forget * load_some(state + 2 * size, count)
        c += input * tanh(_gate(sums, products, units, count, 3))
        store_some(state + 2 * size, c, count)
        h = sigmoid(_gate(sums, products, units, count, 1)) * tanh(c)
    elif is_running and job.gates == _GRU:
        update = sigmoid(_gate(sums, products, units, count, 0))
        past = load(products + 2 * _GATE) + load_some(job.state_bias + unit, count)
        past *= sigmoid(_gate(sums, products, units, count, 1))
        h = update * h + (1 - update) * tanh(load_some(sums + 2 * units, count) + past)
    elif is_running:
        h = tanh(_gate(sums, products, units, count, 0))
    store_some(state + (1 - step % 2) * size, h, count)
    store_some(job.y + (place * units + unit), h if is_running else splat(0), count)


@inline
def _gate(sums: Floats, products: Floats, units: int, count: int, gate: int) -> Vector:
    return load_some(sums + gate * units, count) + load(products + gate * _GATE)
