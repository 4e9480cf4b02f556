"""Depthwise convolution and pooling, on four neighbouring windows at a time."""

from collections.abc import Callable

from numba import types

from opforge_kernels.fast.jobs import LANES, MAX_TAPS, Floats, Ints, Windows
from opforge_kernels.fast.loops.functions import at_least
from opforge_kernels.fast.loops.output import finish
from opforge_kernels.fast.loops.pointers import address_of, floats_at, stack
from opforge_kernels.fast.loops.vectors import Vector, fma, load, load_some, splat, store
from opforge_kernels.fast.native.compiler import inline
from opforge_ops.windows import Slide

_new_addresses, _new_sums = stack(types.int64, 4 * MAX_TAPS), stack(types.float32, 4 * LANES)

_STEPS: dict[str, Callable[[Vector, Vector, Vector], Vector]] = {
    "weigh": lambda total, pixel, weight: fma(pixel, weight, total),
    "mean": lambda total, pixel, weight: total + pixel,
    "max": lambda total, pixel, weight: at_least(total, pixel),
}


def combine(how: str) -> Callable[..., None]:
    step, weighs, averages = inline(_STEPS[how]), how == "weigh", how == "mean"

    @inline
    def four(job: Windows, pixels: Ints, c: int, count: int, sums: Floats) -> None:
        y0 = y1 = y2 = y3 = weight = splat(job.padding[0])
        for tap in range(job.down.taps * job.across.taps):
            if weighs:
                weight = load_some(job.filter + (tap * job.output.columns + c), count)
            y0 = step(y0, load_some(floats_at(pixels[4 * tap]) + c, count), weight)
            y1 = step(y1, load_some(floats_at(pixels[4 * tap + 1]) + c, count), weight)
            y2 = step(y2, load_some(floats_at(pixels[4 * tap + 2]) + c, count), weight)
            y3 = step(y3, load_some(floats_at(pixels[4 * tap + 3]) + c, count), weight)
        store(sums, y0)
        store(sums + LANES, y1)
        store(sums + 2 * LANES, y2)
        store(sums + 3 * LANES, y3)

    def loop(job: Windows, task: int, thread: int) -> None:
        channels, width = job.output.columns, job.across.steps
        image, y = divmod(task, job.down.steps)
        pixels, sums = _new_addresses(), _new_sums()
        for x in range(0, width, 4):
            _find_pixels(job, image, y, x, pixels)
            for c in range(0, channels, LANES):
                if channels - c >= LANES:  # said apart, so that the loads need no test
                    four(job, pixels, c, LANES, sums)
                else:
                    four(job, pixels, c, channels - c, sums)
                if averages:
                    for i in range(4):
                        area = _overlap(job.down, y) * _overlap(job.across, x + i)
                        store(sums + i * LANES, load(sums + i * LANES) / area)
                finish(job.output, sums, LANES, task * width + x, min(width - x, 4), c)

    return loop


@inline
def _find_pixels(job: Windows, image: int, y: int, x: int, pixels: Ints) -> None:
    """List the address of each tap in each of four windows."""
    down, across, channels = job.down, job.across, job.output.columns
    for i in range(down.taps):
        row = y * down.stride + i * down.dilation - down.before
        line = job.images + (image * down.size + row) * across.size * channels
        width = across.size if 0 <= row < down.size else 0
        for j in range(across.taps):
            for window in range(4):
                column = (x + window) * across.stride + j * across.dilation - across.before
                pixel = line + column * channels if 0 <= column < width else job.padding
                pixels[(i * across.taps + j) * 4 + window] = address_of(pixel)


@inline
def _overlap(slide: Slide, step: int) -> int:
    """How many of a window's taps are not padding."""
    start = step * slide.stride - slide.before
    return min(start + slide.taps, slide.size) - max(start, 0)
