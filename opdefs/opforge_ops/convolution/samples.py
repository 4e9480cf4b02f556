"""Sample calls, which the three ops of a convolution share."""

from typing import Any

import opforge as of
from opforge_ops.convolution.declarations import CONV_2D, CONV_3D, DEPTHWISE_2D
from opforge_ops.samples import distinct


def _add(fellows: tuple[of.Op, ...], x: list[int], y: list[int], **attrs: Any) -> None:
    convolve, to_input, to_filter = fellows
    filter = [2] * (len(x) - 1) + [3]
    convolve.sample(distinct(*x), distinct(*filter), **attrs)
    to_input.sample(x, distinct(*filter), distinct(*y), **attrs)
    to_filter.sample(distinct(*x), filter, distinct(*y), **attrs)


_SAME = {"strides": [1, 2, 1, 1], "padding": "SAME"}
_DILATED = {"strides": [1, 1, 1, 1], "padding": "VALID", "dilations": [1, 1, 2, 1]}
_EXPLICIT = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 0, 0, 1, 0, 0, 1]}
_CHANNELS_FIRST = {"strides": [1, 1, 1, 2], "data_format": "NCHW", **_EXPLICIT}

for _fellows, _channels in (CONV_2D, 3), (DEPTHWISE_2D, 6):
    _add(_fellows, [2, 3, 2, 2], [2, 2, 2, _channels], **_SAME)
    _add(_fellows, [1, 2, 4, 2], [1, 1, 2, _channels], **_DILATED)
    _add(_fellows, [1, 2, 2, 3], [1, _channels, 2, 2], **_CHANNELS_FIRST)
    _add(_fellows, [1, 3, 0, 2], [1, 2, 0, _channels], **_SAME)

_add(CONV_3D, [1, 3, 2, 2, 2], [1, 2, 2, 2, 3], strides=[1, 2, 1, 1, 1], padding="SAME")
_add(CONV_3D, [1, 3, 0, 2, 2], [1, 2, 0, 2, 3], strides=[1, 2, 1, 1, 1], padding="SAME")
_add(
    CONV_3D,
    [1, 2, 3, 2, 3],
    [1, 3, 1, 1, 2],
    strides=[1, 1, 1, 1, 1],
    padding="VALID",
    data_format="NCDHW",
    dilations=[1, 1, 2, 1, 1],
)
