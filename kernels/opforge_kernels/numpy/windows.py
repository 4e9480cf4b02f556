"""Sliding windows as views of an array."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opforge_kernels.numpy.pointwise import Array
from opforge_ops.windows import Slide


def windows(x: Array, slides: Mapping[int, Slide], fill: Any = 0) -> Array:
    """The windows of `x`, padded with `fill`.

    Each axis in `slides` now counts a window's steps, and adds an axis at the end for its taps.
    """
    slides = {axis: _compact(slide) for axis, slide in slides.items()}
    if any(slide.before or slide.after for slide in slides.values()):
        padded, inside = _canvas(x.shape, x.dtype, slides, fill)
        inside[...] = x
        x = padded
    return _view(x, slides)


def zeroed_windows(
    shape: tuple[int, ...], dtype: np.dtype[Any], slides: Mapping[int, Slide]
) -> tuple[Array, Array]:
    """An array of zeros, and its windows, through which a gradient can be added to it."""
    slides = {axis: _compact(slide) for axis, slide in slides.items()}
    padded, inside = _canvas(shape, dtype, slides, 0)
    return inside, _view(padded, slides)


def _compact(slide: Slide) -> Slide:
    """The same windows with less padding, if taps are so far apart that at most one meets data."""
    reach = (slide.steps - 1) * slide.stride + 1  # of one tap, over all steps
    dilation = slide.size + reach
    if slide.dilation <= dilation or not slide.steps:
        return slide
    # The first tap that gets past the leading padding keeps its place; the others move up to it.
    tap = min(max((slide.before - reach) // slide.dilation + 1, 0), slide.taps - 1)
    start = min(max(tap * slide.dilation - slide.before, -reach), slide.size)
    return slide._replace(dilation=dilation, before=tap * dilation - start)


def _canvas(
    shape: tuple[int, ...], dtype: np.dtype[Any], slides: Mapping[int, Slide], fill: Any
) -> tuple[Array, Array]:
    """An array with room for padding, and the part of it that is not padding."""
    sizes, inside = list(shape), [slice(None)] * len(shape)
    for axis, slide in slides.items():
        sizes[axis] = slide.before + slide.size + slide.after
        inside[axis] = slice(slide.before, slide.before + slide.size)
    padded = np.full(sizes, fill, dtype) if fill else np.zeros(sizes, dtype)
    return padded, padded[tuple(inside)]


def _view(padded: Array, slides: Mapping[int, Slide]) -> Array:
    sizes, strides = list(padded.shape), list(padded.strides)
    for axis, slide in slides.items():
        sizes[axis] = slide.steps
        sizes.append(slide.taps)
        # A step that is never taken may be too long to express in bytes.
        strides.append(strides[axis] * slide.dilation if slide.taps > 1 else 0)
        strides[axis] *= slide.stride if slide.steps > 1 else 0
    return as_strided(padded, sizes, strides)
