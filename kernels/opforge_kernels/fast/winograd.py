"""When to convolve by Winograd's method, how to divide the work, and when to trust the results.

The method mixes a tile's 6x6 inputs, so each output gets rounding error from all of them, even
from those outside its window or under a zero tap. It does not mix channels until they have been
weighed. So for one tile and one output channel, with `x` and `w` those of each input channel:

    noise  = sqrt(sum over channels of sum(x**2 in the tile) * sum(w**2))
    signal = sum over channels of min(sum(|x| in a window)) * min(|w|)

Whatever is rounded on the way is a sum of products of an `x` and a `w` of one channel, with fixed
coefficients. By Cauchy and Schwarz, the error of every output is thus at most `noise` times a
constant that depends only on the number of channels. And `signal` is at most the sum of `|x * w|`
over any one output's own terms, to which the error of a direct sum is proportional.

A tile is kept only if `noise` is within a fixed multiple of `signal`, and is otherwise summed
directly. Neither has a negative term, so nothing can hide by cancelling. Each is a product of the
tile's channels and a matrix, and is computed along with the method's own 36.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from opforge_kernels.fast import arrays, jobs
from opforge_kernels.fast.arrays import pieces
from opforge_kernels.fast.native.launch import Launch
from opforge_kernels.fast.native.pool import THREADS
from opforge_kernels.numpy.pointwise import Array, quiet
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
    which a graph may rely on, and which Winograd's rounding would not keep. One with a zero
    tap for nearly every pair of channels has no `signal`, so that no tile would be kept.
    """
    sample = filter[:, :, :32, :32]
    with np.errstate(all="ignore"):
        is_round = (sample * 256 % 1 == 0).mean() > 0.9
    is_pruned = (sample == 0).any(axis=(0, 1)).mean() > 0.9
    return not (is_round or is_pruned) and sample.min() < 0 < sample.max()


def transform(filter: Array) -> Array:
    _, _, inputs, outputs = filter.shape
    panels = arrays.empty([pieces(outputs, jobs.PANEL), jobs.MATRICES, inputs, jobs.PANEL])
    job = jobs.WinogradFilter(arrays.dense(filter), inputs, outputs, panels)
    Launch("winograd.transform_filter", job, len(panels))()
    for matrix, weights in zip((jobs.NOISE, jobs.SIGNAL), _guard_weights(filter), strict=True):
        padded = np.pad(weights, [(0, 0), (0, -outputs % jobs.PANEL)])
        panels[:, matrix] = padded.reshape(inputs, -1, jobs.PANEL).swapaxes(0, 1)
    return panels


@quiet
def _guard_weights(filter: Array) -> tuple[Array, Array]:
    """Each output channel is scaled to a largest weight of 1, as only a ratio matters."""
    sizes = abs(filter).reshape(9, *filter.shape[2:])
    is_used, largest = sizes.any(axis=0), sizes.max(axis=(0, 1))
    sizes /= np.where(largest == 0, 1, largest)
    noise = (sizes * sizes).sum(axis=0) + is_used * np.float32(jobs.FAINTEST)
    # The limit on noise assumes that the least tap is small. Equal taps must not be allowed more.
    return noise, np.minimum(sizes.min(axis=0), sizes.max(axis=0) / 5)


def convolve(
    x: Array,
    down: Slide,
    across: Slide,
    panels: Array,
    direct_panels: Callable[[], Array],
    end: jobs.Output,
) -> Callable[..., None]:
    """`direct_panels` is called only when a tile has to be summed directly."""
    channels, tiles = x.shape[3], _tiles(x, down, across)
    block = min(tiles, _BLOCK)
    blocks = pieces(tiles, block)
    group = pieces(len(panels), pieces(2 * THREADS, blocks))
    spread = block * (jobs.MATRICES * channels + jobs.LANES)
    room = spread + (block + jobs.TILE_MULTIPLE) * jobs.MATRICES * jobs.PANEL + jobs.LANES
    job = jobs.Winograd(
        "x", channels, down, across, tiles, block, group, panels, end, "scratch", room, "unsound"
    )
    launch = Launch("winograd.convolve", job, blocks * pieces(len(panels), group))

    def run(**named: Any) -> None:
        scratch, unsound = arrays.scratch(THREADS * room), np.zeros(len(panels) * tiles, np.int64)
        launch(scratch=scratch, unsound=unsound, **named)
        (parts,) = unsound.nonzero()
        if len(parts):
            mend = Launch("winograd.mend", jobs.Mend(job, direct_panels(), parts), len(parts))
            mend(scratch=scratch, unsound=unsound, **named)

    return run


def _tiles(x: Array, down: Slide, across: Slide) -> int:
    return len(x) * pieces(down.steps, 4) * pieces(across.steps, 4)
