"""The steps of recurrent layers with constant weights."""

import sys
from typing import Any

import numpy as np

import opforge as of
from opforge_kernels.fast import arrays, jobs
from opforge_kernels.fast.arrays import pieces
from opforge_kernels.fast.native.launch import Launch
from opforge_kernels.fast.native.loader import Unavailable
from opforge_kernels.fast.native.pool import LINE, THREADS
from opforge_kernels.fast.recurrent_jobs import MAX_BLOCK, Recur
from opforge_kernels.numpy import recurrent
from opforge_kernels.numpy.pointwise import BASELINE, Array
from opforge_ops.recurrent import GATES, Recurrence

_WEIGHTS_PER_GROUP = 1 << 15
"""With fewer for each thread, meeting after each step costs more than dividing the units saves."""
_PRODUCTS_PER_LAUNCH = 1 << 28
"""Ctrl-C takes effect between launches."""


def _pack(r: Array, gates: int) -> Array:
    units = r.shape[1]
    padded = np.pad(r.reshape(gates, units, units), [(0, 0), (0, -units % jobs.PANEL), (0, 0)])
    laid_out = padded.reshape(gates, -1, jobs.PANEL, units).transpose(1, 0, 3, 2)
    panels = arrays.empty(laid_out.shape)
    panels[...] = laid_out
    return panels


@Recurrence.kernel(T="float", priority=BASELINE)
class TunedRecurrence(of.OpKernel):
    _panels: Array | None = None

    def __init__(self, ctx: of.KernelContext) -> None:
        self.attrs = {name: ctx.attr(name) for name in ("cell", "r", "state_bias", "reverse")}

    def compute(self, ctx: of.KernelContext) -> None:
        sums, initial, lengths = map(ctx.input, range(3))
        try:
            is_tuned = sums.size and not sys.is_finalizing()
            results = self._run(ctx, sums, initial, lengths) if is_tuned else None
        except Unavailable:
            results = None
        y, final = results or recurrent.recurrence(sums, initial, lengths, **self.attrs)
        ctx.set_output(0, y)
        ctx.set_output(1, final)

    def _run(self, ctx: of.KernelContext, sums: Array, initial: list[Array], lengths: Any) -> Any:
        (steps, batch, _), r, gates = sums.shape, self.attrs["r"], GATES[self.attrs["cell"]]
        if self._panels is None:
            self._panels = _pack(r, gates)
        units = r.shape[1]
        groups = max(1, min(THREADS, len(self._panels), r.size // _WEIGHTS_PER_GROUP))
        block = pieces(batch, max(pieces(batch, MAX_BLOCK), THREADS // groups))
        blocks = pieces(batch, block)
        lengths = recurrent.checked_lengths(lengths, steps, batch).astype(np.int64)
        states, stop = arrays.empty((3, batch, units)), np.zeros(1, np.int64)
        states[::2][: len(initial)] = initial
        state_bias = self.attrs["state_bias"]
        job = Recur(
            sums=arrays.dense(sums),
            lengths=lengths,
            steps=steps,
            batch=batch,
            units=units,
            gates=gates,
            reverse=self.attrs["reverse"],
            panels=self._panels,
            state_bias=None if state_bias is None else arrays.dense(state_bias),
            states=states,
            y=ctx.allocate_output(0, (steps, batch, units)),
            block=block,
            groups=groups,
            claims=np.zeros((blocks * groups, steps), np.int64),
            done=np.zeros((blocks, LINE), np.int64),
            stop=stop,
        )
        launch = Launch("recurrent.recur", job, blocks * groups)
        while stop[0] < steps:
            stop[0] = min(stop[0] + pieces(_PRODUCTS_PER_LAUNCH, batch * self._panels.size), steps)
            launch()
        final = states[steps % 2], states[2]
        return job.y, [np.where(lengths[:, None] > 0, x, 0) for x in final[: len(initial)]]
