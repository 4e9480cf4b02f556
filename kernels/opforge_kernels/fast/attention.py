"""Attention."""

import math

import numpy as np

from opforge_kernels.fast import arrays, jobs
from opforge_kernels.fast.arrays import pieces, round_up
from opforge_kernels.fast.base import MANY_PRODUCTS, TUNED, Allocate, FusedKernel, Prepared
from opforge_kernels.fast.native.launch import Launch
from opforge_kernels.fast.native.pool import THREADS
from opforge_kernels.numpy import fused
from opforge_kernels.numpy.pointwise import Array
from opforge_ops.fused import Attention

_NO_MASK = jobs.Strided(None, 0, 0, 0, 0)


@Attention.kernel(**TUNED)
class TunedAttention(FusedKernel):
    op, baseline = Attention, fused.attention

    def is_small(self, queries: Array, keys: Array, values: Array, masks: list[Array]) -> bool:
        """This counts too few products if both operands are broadcast, so its bar is low."""
        products: int = max(queries.size * keys.shape[-1], keys.size * queries.shape[-2])
        return products < MANY_PRODUCTS // 32

    def prepare(self, queries: Array, keys: Array, values: Array, *masks: Array) -> Prepared | None:
        (rows, depth), (length, width) = queries.shape[-2:], values.shape[-2:]
        batch = np.broadcast_shapes(*(x.shape[:-2] for x in (queries, keys, values, *masks)))
        if (
            math.prod(batch) * rows * length * min(depth, width) < MANY_PRODUCTS // 2
            or len(batch) > 2
            or keys.shape[-1] != length
            or any(x.shape[-2:] not in [(length,), (1, length), (rows, length)] for x in masks)
        ):
            return None
        count, heads = (1, 1, *batch)[-2:]
        block = round_up(pieces(rows, pieces(2 * THREADS, count * heads)), jobs.TILE_MULTIPLE)
        lines = depth + round_up(width, jobs.PANEL) + jobs.TILE_MULTIPLE + 1
        room = lines * round_up(length, jobs.PANEL)
        job = jobs.Attention(
            queries=arrays.strided("queries", _dense_rows(queries)),
            keys=arrays.strided("keys", keys),
            values=arrays.strided("values", values),
            mask=arrays.strided("mask", _dense_rows(masks[0])) if masks else _NO_MASK,
            # Heads are usually joined next, which in this layout needs no copy.
            y=jobs.Strided("y", rows * heads * width, width, heads * width, 1),
            heads=heads,
            rows=rows,
            block=block,
            depth=depth,
            length=length,
            width=width,
            scale=self.attrs["scale"],
            zeroes_nan=self.attrs["zeroes_nan"],
            scratch="scratch",
            scratch_size=room,
        )
        launch = Launch("attention.attend", job, count * heads * pieces(rows, block))

        def call(
            allocate: Allocate, queries: Array, keys: Array, values: Array, *masks: Array
        ) -> Array:
            y, scratch = allocate((count, rows, heads, width)), arrays.scratch(THREADS * room)
            queries, mask = _dense_rows(queries), _dense_rows(masks[0]) if masks else None
            launch(queries=queries, keys=keys, values=values, mask=mask, y=y, scratch=scratch)
            return y.swapaxes(1, 2).reshape(*batch, rows, width)

        return call


def _dense_rows(x: Array) -> Array:
    return x if x.strides[-1] == x.itemsize else x.copy()
