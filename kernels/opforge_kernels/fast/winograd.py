"""When to convolve by Winograd's method, and how to divide the work."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opforge_kernels.fast import arrays, jobs
from opforge_kernels.fast.arrays import pieces
from opforge_kernels.fast.native.launch import Launch
from opforge_kernels.fast.native.pool import THREADS
from opforge_kernels.numpy.pointwise import Array
from opforge_ops.windows import Slide

_FEWEST_TILES = 12
"""The transformed filter is four times as large. Fewer tiles do not repay the time to read it."""
_BLOCK = 24


def suits(x: Array, down: Slide, across: Slide, outputs: int) -> bool:
    tiles, pixels = _tiles(x, down, across), len(x) * down.steps * across.steps
    return (
        all((slide.taps, slide.stride, slide.dilation) == (3, 1, 1) for slide in (down, across))
        and x.shape[3] % jobs.LANES == outputs % jobs.LANES == 0
        and _FEWEST_TILES <= tiles < pixels / 8
    )


def tolerates_noise(filter: Array) -> bool:
    """Whether a filter looks learnt.

    One that is sparse, of one sign or of round numbers gives exact zeros, signs or integers,
    which a graph may rely on, and which Winograd's rounding would not keep.
    """
    sample = filter[:, :, :32, :32]
    with np.errstate(all="ignore"):
        is_round = (sample * 256 % 1 == 0).mean() > 0.9
    return not is_round and sample.min() < 0 < sample.max()


def transform(filter: Array) -> Array:
    _, _, inputs, outputs = filter.shape
    panels = arrays.empty([pieces(outputs, jobs.PANEL), 36, inputs, jobs.PANEL])
    job = jobs.WinogradFilter(arrays.dense(filter), inputs, outputs, panels)
    Launch("winograd.transform_filter", job, len(panels))()
    return panels


def attempt(
    x: Array, down: Slide, across: Slide, panels: Array, end: jobs.Output
) -> Callable[..., bool]:
    """A launch that tells whether it worked, which it does not with NaN, infinity or a spike."""
    channels, tiles = x.shape[3], _tiles(x, down, across)
    block = min(tiles, _BLOCK)
    blocks = pieces(tiles, block)
    group = pieces(len(panels), pieces(2 * THREADS, blocks))
    spread = block * (36 * channels + jobs.LANES)
    room = spread + (block + jobs.TILE_MULTIPLE) * 36 * jobs.PANEL + jobs.LANES
    job = jobs.Winograd(
        "x", channels, down, across, tiles, block, group, panels, end, "scratch", room, "unsound"
    )
    launch = Launch("winograd.convolve", job, blocks * pieces(len(panels), group))

    def run(**named: Any) -> bool:
        unsound = np.zeros(1, np.int64)
        launch(scratch=arrays.scratch(THREADS * room), unsound=unsound, **named)
        return not unsound[0]

    return run


def _tiles(x: Array, down: Slide, across: Slide) -> int:
    return len(x) * pieces(down.steps, 4) * pieces(across.steps, 4)
