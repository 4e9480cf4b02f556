"""The heart of every product: a few rows by a panel, with all of the sums held in registers."""

import math
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from opforge.native import target
from opforge_kernels.fast.jobs import LANES, MAX_TERMS, PANEL, Floats, Ints
from opforge_kernels.fast.loops import vectors
from opforge_kernels.fast.loops.vectors import FLOATS, INT32, INT64, primitive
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
_SHORT_VECTORS = 2 if ROWS > 2 else 1
"""Two rows by one vector would be too few sums to keep the CPU busy."""
_LONG = 32 * MAX_TERMS
"""Up to this many terms, plain carries keep the error under (128 + 32) * 2**-24, which is 1e-5."""


class Rows(NamedTuple):
    """Row `r` is made of `runs` runs of `run` floats, at `data + starts[r] + offsets[i]`."""

    data: Floats
    starts: Ints
    offsets: Ints
    runs: int
    run: int


def _tile(height: int, width: int, carries: bool = True) -> Any:
    """The product of `height` rows and `width` vectors of a panel's columns.

    The registers take up to `MAX_TERMS` terms at a time, and are then carried into `sums`.
    A product with no more terms than that is quicker without `carries`.
    """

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
        places = {(r, v): at(sums, builder.mul(step, INT64(r)), v * LANES) for r, v in cells}
        cursors = [cgutils.alloca_once_value(builder, pointer) for pointer in (panel, ahead)]

        def add_terms(base: Any, count: Any) -> None:
            lefts = [at(base, builder.load(at(starts, r))) for r in range(height)]
            with cgutils.for_range(builder, count) as term:
                panel, ahead = map(builder.load, cursors)
                rights = [vectors.load(builder, at(panel, v * LANES)) for v in range(width)]
                for r, v in cells:
                    left = vectors.broadcast(builder, builder.load(at(lefts[r], term.index)))
                    total = vectors.fma(builder, left, rights[v], builder.load(totals[r, v]))
                    builder.store(total, totals[r, v])
                prefetch(builder, ahead)
                builder.store(at(panel, PANEL), cursors[0])
                builder.store(at(ahead, pace), cursors[1])

        def make_room(count: Any) -> None:
            after = builder.add(builder.load(held), count)
            builder.store(after, held)
            with builder.if_then(builder.icmp_signed(">", after, INT64(MAX_TERMS))):
                builder.store(count, held)
                is_long = builder.icmp_signed(">", builder.mul(runs, run), INT64(_LONG))
                with builder.if_else(is_long) as branches:
                    for branch, carry in zip(branches, (_compensate, _carry), strict=True):
                        with branch:
                            for cell in cells:
                                carry(builder, totals[cell], places[cell])

        held = cgutils.alloca_once_value(builder, INT64(0))
        for place in places.values() if carries else ():
            vectors.store(builder, place, FLOATS(None))
        with cgutils.for_range(builder, runs) as outer:
            base = at(data, builder.load(at(offsets, outer.index)))
            if not carries:
                add_terms(base, run)
            else:
                with cgutils.for_range_slice(builder, INT64(0), run, INT64(MAX_TERMS)) as (done, _):
                    rest = builder.sub(run, done)
                    is_last = builder.icmp_signed("<", rest, INT64(MAX_TERMS))
                    count = builder.select(is_last, rest, INT64(MAX_TERMS))
                    make_room(count)
                    add_terms(at(base, done), count)
        for cell, place in places.items():
            rest = builder.load(totals[cell])
            whole = builder.fadd(vectors.load(builder, place), rest) if carries else rest
            vectors.store(builder, place, whole)

    return tile


def _carry(builder: Any, total: Any, place: Any) -> None:
    vectors.store(builder, place, builder.fadd(vectors.load(builder, place), builder.load(total)))
    builder.store(FLOATS(None), total)


def _compensate(builder: Any, total: Any, place: Any) -> None:
    """Add `total` to `place`, and leave in `total` what rounding lost: Kahan's summation."""
    before, part = vectors.load(builder, place), builder.load(total)
    after = builder.fadd(before, part)
    lost = builder.fsub(part, builder.fsub(after, before))
    infinity = FLOATS([math.inf] * LANES)  # what it loses is NaN, which must not get into the sum
    is_finite = builder.fcmp_ordered("<", vectors.absolute(builder, lost), infinity)
    vectors.store(builder, place, after)
    builder.store(builder.select(is_finite, lost, FLOATS(None)), total)


def prefetch(builder: Any, pointer: Any) -> None:
    to_read, into_second_level, data = INT32(0), INT32(2), INT32(1)
    vectors.call(
        builder, "llvm.prefetch.p0", ir.VoidType(), pointer, to_read, into_second_level, data
    )


_full, _narrow = _tile(ROWS, _VECTORS), _tile(ROWS, 1)
_short = _tile(2, _SHORT_VECTORS)
_shallow = _tile(ROWS, _VECTORS, carries=False)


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
    if count - first < ROWS - 1:
        for row in range(0, count - first, 2):
            some = Rows(data, starts + (first + row), offsets, runs, run)
            for column in range(0, min(columns, PANEL), _SHORT_VECTORS * LANES):
                _short(some, panel + column, sums + (row * step + column), step, ahead, pace)
        return
    some = Rows(data, starts + first, offsets, runs, run)
    for column in range(0, min(columns, PANEL), _VECTORS * LANES):
        if _VECTORS > 1 and columns <= LANES:
            _narrow(some, panel, sums, step, ahead, pace)
        elif size <= MAX_TERMS:
            _shallow(some, panel + column, sums + column, step, ahead, pace)
        else:
            _full(some, panel + column, sums + column, step, ahead, pace)
