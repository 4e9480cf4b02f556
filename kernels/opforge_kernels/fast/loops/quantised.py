"""Products of 8-bit integers. They are held in 16 bits, where no sum of two products saturates."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from opforge_kernels.fast.jobs import LANES
from opforge_kernels.fast.loops import vectors
from opforge_kernels.fast.loops.functions import at_least, at_most
from opforge_kernels.fast.loops.output import finish
from opforge_kernels.fast.loops.pointers import stack
from opforge_kernels.fast.loops.tiles import prefetch
from opforge_kernels.fast.loops.vectors import (
    FLOATS,
    INT32,
    INT64,
    VECTOR,
    Vector,
    fma,
    greatest,
    load_some,
    primitive,
    splat,
    total,
    where,
)
from opforge_kernels.fast.native.compiler import inline
from opforge_kernels.fast.quantised_jobs import ROWS, RUN, IntegerProduct, Quantise

_SUMS, _SHORTS = ir.VectorType(INT32, LANES), ir.VectorType(ir.IntType(16), LANES)
_PAIRS = ir.VectorType(ir.IntType(16), 2 * LANES)
_LINE = 32
"""The integers in a cache line."""
_new_sums = stack(types.float32, ROWS * LANES)


def find_extremes(job: Quantise, task: int, thread: int) -> None:
    """They include 0. The greatest is NaN unless all are finite, which spoils every result."""
    x = job.x + task * job.block * job.depth
    count = min(job.block, job.rows - task * job.block) * job.depth
    low = high = poison = splat(0)
    for i in range(0, count, LANES):
        values = load_some(x + i, count - i)
        low, high, poison = at_most(low, values), at_least(high, values), fma(values, 0, poison)
    job.extremes[2 * task] = -greatest(low * -1)
    job.extremes[2 * task + 1] = greatest(high) + total(poison)


def quantise(job: Quantise, task: int, thread: int) -> None:
    low = high = splat(0)
    for block in range(-(-job.rows // job.block)):
        low = at_most(low, job.extremes[2 * block])
        high = where(high != high, high, at_least(splat(job.extremes[2 * block + 1]), high))
    scale = where(low == high, 1, (high - low) / 255)
    zero_point = _nearest(low * -1 / scale, splat(0), splat(255))
    least, most = 0 - zero_point, 255 - zero_point
    if task == 0:
        vectors.store_some(job.scale, scale, 1)
    for row in range(task * job.block, min((task + 1) * job.block, job.rows)):
        x, place = job.x + row * job.depth, row % ROWS
        integers = job.integers + ((row - place) * job.width + place * RUN)
        for i in range(0, job.depth, LANES):
            level = load_some(x + i, job.depth - i) / scale
            _store_shorts(
                integers + (i // RUN * ROWS * RUN + i % RUN), _nearest(level, least, most)
            )


@inline
def _nearest(x: Vector, least: Vector, most: Vector) -> Vector:
    """The nearest whole number within the limits, and the even one of two. NaN gives the least."""
    return (at_most(where(x > least, x, least), most) + 1.5 * 2.0**23) - 1.5 * 2.0**23


@primitive(types.none, None, VECTOR)
def _store_shorts(builder: Any, pointer: Any, x: Any) -> None:
    shorts = builder.trunc(builder.fptosi(x, _SUMS), _SHORTS)
    builder.store(shorts, builder.bitcast(pointer, _SHORTS.as_pointer()), align=2)


def _pair_products(builder: Any, a: Any, b: Any) -> Any:
    """`a[0::2] * b[0::2] + a[1::2] * b[1::2]`, in 32 bits. On x86 it is one instruction."""
    wide = ir.VectorType(INT32, 2 * LANES)
    products = builder.mul(builder.sext(a, wide), builder.sext(b, wide))
    halves = (_SUMS(list(range(start, 2 * LANES, 2))) for start in (0, 1))
    return builder.add(*(builder.shuffle_vector(products, products, half) for half in halves))


def _tile(height: int) -> Any:
    """The product of `height` rows and a panel, as floats that are multiplied by `scales`."""

    @primitive(types.none, None, None, types.int64, VECTOR, None, None)
    def tile(
        builder: Any, rows: Any, panel: Any, depth: Any, scales: Any, sums: Any, ahead: Any
    ) -> None:
        def at(pointer: Any, index: Any, step: int) -> Any:
            return builder.gep(pointer, [builder.mul(index, INT64(step))])

        def read(pointer: Any, index: int, kind: Any) -> Any:
            place = builder.gep(pointer, [INT64(index)])
            return builder.load(builder.bitcast(place, kind.as_pointer()), align=2)

        totals = [cgutils.alloca_once_value(builder, _SUMS(None)) for _ in range(height)]
        with cgutils.for_range_slice(builder, INT64(0), depth, INT64(RUN)) as (start, _):
            lefts, rights = at(rows, start, ROWS), at(panel, start, LANES)
            for line in range(0, RUN, _LINE):
                prefetch(builder, builder.gep(ahead, [builder.add(start, INT64(line))]))
            rest = builder.sub(depth, start)
            count = vectors.call(builder, "llvm.smin.i64", INT64, rest, INT64(RUN))
            with cgutils.for_range_slice(builder, INT64(0), count, INT64(2)) as (k, _):
                right = read(at(rights, k, LANES), 0, _PAIRS)
                for r, place in enumerate(totals):
                    left = vectors.broadcast(builder, read(at(lefts, k, 1), r * RUN, INT32))
                    terms = _pair_products(builder, builder.bitcast(left, _PAIRS), right)
                    builder.store(builder.add(builder.load(place), terms), place)
        for r, place in enumerate(totals):
            scaled = builder.fmul(builder.sitofp(builder.load(place), FLOATS), scales)
            vectors.store(builder, builder.gep(sums, [INT64(r * LANES)]), scaled)

    return tile


_full, _short = _tile(ROWS), _tile(2)


def product(job: IntegerProduct, task: int, thread: int) -> None:
    """Meanwhile each tile fetches its share of the next panel."""
    block, column = divmod(task, -(-job.output.columns // LANES))
    top, left, size = block * job.block, column * LANES, job.depth * LANES
    count, panel, sums = min(job.rows - top, job.block), job.panels + column * size, _new_sums()
    scales = load_some(job.scales + left, job.output.columns - left) * job.scale[0]
    for first in range(0, count, ROWS):
        rows, height = job.integers + (top + first) * job.width, min(count - first, ROWS)
        ahead = panel + (size + min(first // ROWS, LANES - 1) * job.depth)
        if height > ROWS - 2:
            _full(rows, panel, job.depth, scales, sums, ahead)
        else:
            for r in range(0, height, 2):
                _short(rows + r * RUN, panel, job.depth, scales, sums + r * LANES, ahead)
        finish(job.output, sums, LANES, top + first, height, left)
