"""Matrix products and direct convolutions, and the copies that prepare for them."""

from numba import types

from opforge_kernels.fast.jobs import (
    LANES,
    MAX_BLOCK,
    PANEL,
    Floats,
    Ints,
    Pack,
    Pad,
    Patches,
    Product,
)
from opforge_kernels.fast.loops.output import finish
from opforge_kernels.fast.loops.pointers import stack
from opforge_kernels.fast.loops.tiles import ROWS, Rows, multiply
from opforge_kernels.fast.loops.vectors import load_some, splat, store, store_some
from opforge_kernels.fast.native.compiler import inline

_new_starts, _new_sums = stack(types.int64, MAX_BLOCK + ROWS), stack(types.float32, ROWS * PANEL)


def product(job: Product, task: int, thread: int) -> None:
    patches, output = job.patches, job.output
    if job.panel_by_panel:
        panel, block = divmod(task, -(-job.rows // job.block))
    else:
        block, panel = divmod(task, -(-output.columns // PANEL))
    top, left = block * job.block, panel * PANEL
    count, columns = min(job.rows - top, job.block), min(output.columns - left, PANEL)
    starts, sums = _new_starts(), _new_sums()
    _find_starts(patches, top, count, starts)
    rows = Rows(patches.grid.data, starts, patches.offsets, patches.runs, patches.run)
    weights = job.panels + left * patches.runs * patches.run
    for first in range(0, count, ROWS):
        multiply(rows, first, count, weights, columns, sums, PANEL)
        for j in range(0, columns, LANES):
            finish(output, sums + j, PANEL, top + first, min(count - first, ROWS), left + j)


@inline
def _find_starts(patches: Patches, top: int, count: int, starts: Ints) -> None:
    line, x = divmod(top, patches.width)
    image, y = divmod(line, patches.height)
    for i in range(count):
        starts[i] = image * patches.grid.step0 + y * patches.grid.step1 + x * patches.grid.step2
        x += 1
        if x == patches.width:
            x, y = 0, y + 1
            if y == patches.height:
                y, image = 0, image + 1
    for i in range(count, count + ROWS):
        starts[i] = starts[0]


def pack(job: Pack, task: int, thread: int) -> None:
    left = task * PANEL
    panel = job.panels + left * job.rows
    pack_panel(job.matrix + left, job.rows, job.columns - left, job.columns, 1, panel)


@inline
def pack_panel(
    matrix: Floats, rows: int, columns: int, row_step: int, column_step: int, panel: Floats
) -> None:
    """Copy a matrix's first columns to a panel, with zeros if there are too few."""
    for i in range(rows):
        row, packed = matrix + i * row_step, panel + i * PANEL
        for j in range(0, PANEL, LANES):
            is_dense = column_step == 1 and j < columns
            store(packed + j, load_some(row + j, columns - j) if is_dense else splat(0))
        if column_step != 1:
            for j in range(min(columns, PANEL)):
                packed[j] = row[j * column_step]


def pad(job: Pad, task: int, thread: int) -> None:
    images, channels = job.images, job.channels
    image, y = divmod(task, job.height)
    y -= job.down.before
    padded = job.padded + task * job.width * channels
    if not 0 <= y < job.down.size:
        _clear(padded, job.width * channels)
        return
    row = images.data + (image * images.step0 + y * images.step1)
    inside, width = padded + job.across.before * channels, job.across.size
    _clear(padded, job.across.before * channels)
    _clear(inside + width * channels, (job.width - job.across.before - width) * channels)
    if images.step3 == 1 and images.step2 == channels:
        for i in range(0, width * channels, LANES):
            left = width * channels - i
            store_some(inside + i, load_some(row + i, left), left)
    else:
        for c in range(channels):
            for x in range(width):
                inside[x * channels + c] = row[x * images.step2 + c * images.step3]


@inline
def _clear(floats: Floats, count: int) -> None:
    for i in range(0, count, LANES):
        store_some(floats + i, 0, count - i)
