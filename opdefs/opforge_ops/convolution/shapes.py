"""The shape rules and checks of a convolution along any number of axes."""

from collections.abc import Callable
from typing import Any, TypeAlias

import opforge as of
from opforge_ops.windows import Window, given_sizes, require_shape

ChannelRule: TypeAlias = Callable[[int | None, of.Shape], int | None]
"""The channels of the output, from those of the input and the filter's shape."""


def _grouped_channels(channels: int | None, filter: of.Shape) -> int | None:
    per_group, outputs = filter[-2], filter[-1]
    if per_group == 0 or channels == 0:
        raise ValueError("the input and the filter must each have at least one input channel")
    if channels is not None and per_group is not None:
        groups, left_over = divmod(channels, per_group)
        if left_over:
            raise ValueError(
                f"the input has {channels} channels, but a filter of shape {filter} "
                f"needs a multiple of {per_group}"
            )
        if outputs is not None and outputs % groups:
            raise ValueError(
                f"the input's {channels} channels make {groups} groups for a filter of shape "
                f"{filter}, which cannot share its {outputs} output channels equally"
            )
    return outputs


def _depthwise_channels(channels: int | None, filter: of.Shape) -> int | None:
    if channels is None:
        channels = filter[-2]
    elif filter[-2] not in (None, channels):
        raise ValueError(
            f"the input has {channels} channels, but a filter of shape {filter} needs {filter[-2]}"
        )
    multiplier = filter[-1]
    return None if channels is None or multiplier is None else channels * multiplier


class _ShapeRules:
    """The shape functions of a convolution's three ops."""

    def __init__(self, channel_rule: ChannelRule) -> None:
        self._channel_rule = channel_rule

    def output(self, input: of.Shape, filter: of.Shape, **attrs: Any) -> of.Shape:
        window = Window.from_attrs(attrs)
        *_, channel_axis = axes = window.channels_last
        input, taps = input.with_rank(len(axes)), filter.with_rank(len(axes))[:-2]
        if 0 in taps:
            raise ValueError(f"the filter has shape {filter}, but needs a tap along each axis")
        sizes = list(input)
        for axis, count in zip(window.spatial_axes, taps, strict=True):
            sizes[axis] = window.steps(axis, input[axis], count)
        sizes[channel_axis] = self._channel_rule(input[channel_axis], filter)
        return of.Shape(sizes)

    def input(
        self,
        listed: of.Shape,
        filter: of.Shape,
        dy: of.Shape,
        *,
        input_sizes_value: Any,
        **attrs: Any,
    ) -> of.Shape:
        rank = len(attrs["data_format"])
        input = given_sizes("input_sizes", input_sizes_value, listed[0] or rank)
        if len(input) == 2:  # only the height and width
            by_letter = dict(zip("NHWC", (dy[0], *input, filter[-2]), strict=True))
            input = of.Shape(by_letter[letter] for letter in attrs["data_format"])
        require_shape("out_backprop", dy, self.output(input, filter, **attrs))
        return input.merge([dy[0], *[None] * (rank - 1)])

    def filter(
        self, input: of.Shape, _: of.Shape, dy: of.Shape, *, filter_sizes_value: Any, **attrs: Any
    ) -> of.Shape:
        filter = given_sizes("filter_sizes", filter_sizes_value, len(attrs["data_format"]))
        require_shape("out_backprop", dy, self.output(input, filter, **attrs))
        return filter


def check_window(**attrs: Any) -> None:
    window = Window.from_attrs(attrs)
    window.check_spatial("strides", window.strides)
    window.check_spatial("dilations", window.dilations)
    window.check_paddings()


def check_input_sizes(input_sizes: of.Shape, filter: of.Shape, out_backprop: of.Shape) -> None:
    if input_sizes[0] not in (None, 2, 4):
        raise ValueError(
            f"input_sizes has {input_sizes[0]} items, but must have 4, or 2 for height and width"
        )


GROUPED, DEPTHWISE = _ShapeRules(_grouped_channels), _ShapeRules(_depthwise_channels)
