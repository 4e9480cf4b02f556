"""Arrays and windows, in the forms that the loops need."""

import math
from collections.abc import Sequence

import numpy as np

from opforge_kernels.fast import jobs
from opforge_kernels.numpy.pointwise import Array
from opforge_ops.windows import Slide, Window


def empty(shape: Sequence[int]) -> Array:
    """Starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    room = np.empty(size + jobs.LANES, np.float32)
    skip = -room.ctypes.data // 4 % jobs.LANES
    return room[skip : skip + size].reshape(shape)


def scratch(size: int) -> Array:
    return np.empty(size, np.float32)


def dense(x: Array) -> Array:
    flags = x.flags
    return x if flags.c_contiguous and flags.aligned else x.copy()


def aligned(x: Array) -> Array:
    return x if x.flags.aligned else x.copy()


def steps(x: Array, rank: int) -> list[int]:
    """The strides, in elements, of an aligned array that is broadcast to `rank` axes."""
    own = [stride // 4 if size > 1 else 0 for size, stride in zip(x.shape, x.strides, strict=True)]
    return [0] * (rank - x.ndim) + own


def strided(name: str, x: Array) -> jobs.Strided:
    """For an array that is laid out like `x`, and will be passed under `name`."""
    return jobs.Strided(name, *steps(x, 4))


def slides(window: Window, shape: tuple[int, ...], taps: tuple[int, ...]) -> tuple[Slide, Slide]:
    """Down and across images of this shape in NHWC, whatever format the window is written in."""

    def along(axis: int, size: int, taps: int) -> Slide:
        slide = window.slide(axis, size, taps)
        # A step that is never taken may be too long to express as an offset.
        stride, dilation = slide.stride if slide.steps > 1 else 1, slide.dilation if taps > 1 else 1
        return Slide(size, taps, stride, dilation, slide.before, slide.steps)

    h, w = window.axes("HW")
    return along(h, shape[1], taps[0]), along(w, shape[2], taps[1])


def is_mostly_padding(*slides: Slide) -> bool:
    """As with a vast dilation, which the NumPy kernels know how to shrink."""
    return any(slide.before + slide.after > 2 * (slide.size + slide.taps) for slide in slides)


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def pieces(size: int, piece: int) -> int:
    return -(-size // piece)
