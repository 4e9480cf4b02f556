"""The heart of every product: a few rows by a panel, with all of the sums held in registers."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from opforge_kernels.fast.jobs import LANES, PANEL, Floats, Ints
from opforge_kernels.fast.loops import vectors
from opforge_kernels.fast.loops.vectors import FLOATS, INT32, INT64, primitive
from opforge_kernels.fast.native import target
from opforge_kernels.fast.native.compiler import subroutine


def _tile_shape() -> tuple[int, int]:
    """As many rows and vectors of sums as leave a few registers for the operands."""
    features = target.FEATURES.split(",")
    if "+avx512f" in features:
        return 8, 2
    if "+avx" in features or target.TRIPLE.startswith(("aarch64", "arm64")):
        return 6, 1
    return 2, 1


ROWS, _VECTORS = _tile_shape()


class Rows(NamedTuple):
    """Row `r` is made of `runs` runs of `run` floats, at `data + starts[r] + offsets[i]`."""

    data: Floats
    starts: Ints
    offsets: Ints
    runs: int
    run: int


def _tile(height: int, width: int) -> Any:
    """The product of `height` rows and `width` vectors of a panel's columns."""

    @primitive(types.none, None, None, None, types.int64, None, types.int64)
    def tile(
        builder: Any, rows: Any, panel: Any, sums: Any, step: Any, ahead: Any, pace: Any
    ) -> None:
        def at(pointer: Any, *indices: Any) -> Any:
            for index in indices:
                pointer = builder.gep(pointer, [INT64(index) if type(index) is int else index])
            return pointer

        data, starts, offsets, runs, run = cgutils.unpack_tuple(builder, rows)
        cells = [(r, v) for r in range(height) for v in range(width)]
        totals = {cell: cgutils.alloca_once_value(builder, FLOATS(None)) for cell in cells}
        cursors = [cgutils.alloca_once_value(builder, pointer) for pointer in (panel, ahead)]
        with cgutils.for_range(builder, runs) as outer:
            base = at(data, builder.load(at(offsets, outer.index)))
            lefts = [at(base, builder.load(at(starts, r))) for r in range(height)]
            with cgutils.for_range(builder, run) as inner:
                panel, ahead = map(builder.load, cursors)
                rights = [vectors.load(builder, at(panel, v * LANES)) for v in range(width)]
                for r, v in cells:
                    left = vectors.broadcast(builder, builder.load(at(lefts[r], inner.index)))
                    total = vectors.fma(builder, left, rights[v], builder.load(totals[r, v]))
                    builder.store(total, totals[r, v])
                _prefetch(builder, ahead)
                builder.store(at(panel, PANEL), cursors[0])
                builder.store(at(ahead, pace), cursors[1])
        for r, v in cells:
            place = at(sums, builder.mul(step, INT64(r)), v * LANES)
            vectors.store(builder, place, builder.load(totals[r, v]))

    return tile


def _prefetch(builder: Any, pointer: Any) -> None:
    to_read, into_second_level, data = INT32(0), INT32(2), INT32(1)
    vectors.call(
        builder, "llvm.prefetch.p0", ir.VoidType(), pointer, to_read, into_second_level, data
    )


_full, _narrow, _short = _tile(ROWS, _VECTORS), _tile(ROWS, 1), _tile(2, _VECTORS)


@subroutine
def multiply(
    rows: Rows, first: int, count: int, panel: Floats, columns: int, sums: Floats, step: int
) -> None:
    """Put the product of a panel and up to `ROWS` of `count` rows in sums that lie `step` apart.

    Whole tiles are read and written, so `starts` and `sums` need room to spare. Meanwhile each
    tile fetches its share of the next panel, which would otherwise be waited for.
    """
    tiles, size = -(-count // ROWS), rows.runs * rows.run
    pace = min(-(-PANEL // tiles), LANES)
    ahead = panel + size * (PANEL + min(first // ROWS * pace, PANEL - pace))
    data, starts, offsets, runs, run = rows
    for column in range(0, min(columns, PANEL), _VECTORS * LANES):
        if count - first < ROWS - 1:
            for row in range(0, count - first, 2):
                some = Rows(data, starts + (first + row), offsets, runs, run)
                _short(some, panel + column, sums + (row * step + column), step, ahead, pace)
            continue
        some = Rows(data, starts + first, offsets, runs, run)
        if _VECTORS > 1 and columns <= LANES:
            _narrow(some, panel, sums, step, ahead, pace)
        else:
            _full(some, panel + column, sums + column, step, ahead, pace)
