"""Convolutions in two dimensions.

Each comes as three ops, which give the output, the input's gradient and the filter's gradient
from the other two. The gradient of any one is made of its two fellows, to any order.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import opforge as of
from opforge_ops.library import FLOATS, declare
from opforge_ops.samples import distinct
from opforge_ops.sizes import sizes
from opforge_ops.windows import (
    DATA_FORMAT,
    EXPLICIT_PADDINGS,
    PADDING,
    Window,
    given_sizes,
    per_axis,
    require_shape,
    window_attrs,
)

ChannelRule: TypeAlias = Callable[[int | None, of.Shape], int | None]
"""The channels of the output, from those of the input and the filter's shape."""


def _grouped_channels(channels: int | None, filter: of.Shape) -> int | None:
    per_group, outputs = filter[2], filter[3]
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
        channels = filter[2]
    elif filter[2] not in (None, channels):
        raise ValueError(
            f"the input has {channels} channels, but a filter of shape {filter} needs {filter[2]}"
        )
    multiplier = filter[3]
    return None if channels is None or multiplier is None else channels * multiplier


class _ShapeRules:
    """The shape functions of a convolution's three ops."""

    def __init__(self, channel_rule: ChannelRule) -> None:
        self._channel_rule = channel_rule

    def output(self, input: of.Shape, filter: of.Shape, **attrs: Any) -> of.Shape:
        window = Window.from_attrs(attrs)
        n, h, w, c = window.axes("NHWC")
        if 0 in (filter[0], filter[1]):
            raise ValueError(f"the filter has shape {filter}, but needs a height and a width")
        by_axis = {
            n: input[n],
            h: window.steps(h, input[h], filter[0]),
            w: window.steps(w, input[w], filter[1]),
            c: self._channel_rule(input[c], filter),
        }
        return of.Shape(by_axis[axis] for axis in range(4))

    def input(
        self,
        listed: of.Shape,
        filter: of.Shape,
        dy: of.Shape,
        *,
        input_sizes_value: Any,
        **attrs: Any,
    ) -> of.Shape:
        input = given_sizes("input_sizes", input_sizes_value, listed[0] or 4)
        if len(input) == 2:  # only the height and width
            by_letter = dict(zip("NHWC", (dy[0], *input, filter[2]), strict=True))
            input = of.Shape(by_letter[letter] for letter in attrs["data_format"])
        require_shape("out_backprop", dy, self.output(input, filter, **attrs))
        return input.merge([dy[0], None, None, None])

    def filter(
        self, input: of.Shape, _: of.Shape, dy: of.Shape, *, filter_sizes_value: Any, **attrs: Any
    ) -> of.Shape:
        filter = given_sizes("filter_sizes", filter_sizes_value, 4)
        require_shape("out_backprop", dy, self.output(input, filter, **attrs))
        return filter


def check_window(**attrs: Any) -> None:
    window = Window.from_attrs(attrs)
    window.check_spatial("strides", window.strides)
    window.check_spatial("dilations", window.dilations)
    window.check_paddings()


def _check_input_sizes(input_sizes: of.Shape, filter: of.Shape, out_backprop: of.Shape) -> None:
    if input_sizes[0] not in (None, 2, 4):
        raise ValueError(
            f"input_sizes has {input_sizes[0]} items, but must have 4, or 2 for height and width"
        )


def _convolution(name: str, types: str = FLOATS) -> of.Op:
    op = declare(name).attr(f"T: {{{types}}}").attr(per_axis("strides"))
    if name.startswith("Conv2D"):
        op.attr("use_cudnn_on_gpu: bool = true")
    return (
        op.attr(PADDING)
        .attr(EXPLICIT_PADDINGS)
        .attr(DATA_FORMAT)
        .attr(f"{per_axis('dilations')} = [1, 1, 1, 1]")
        .check(check_window)
    )


GROUPED, DEPTHWISE = _ShapeRules(_grouped_channels), _ShapeRules(_depthwise_channels)

Conv2D = (
    _convolution("Conv2D", f"{FLOATS}, int32")
    .input("input: T[_, _, _, _]")
    .input("filter: T[_, _, _, _]")
    .output("output: T[_, _, _, _]")
    .shape_fn(GROUPED.output)
    .saves("input", "filter")
    .linear("input", "filter")
    .doc("""Slides a filter of shape `[height, width, in, out]` over a batch of images.

    The filter is not flipped. An input with `g` times the filter's `in` channels is convolved
    in `g` groups. `strides`, `dilations` and the before-and-after pairs of `explicit_paddings`
    list the axes in the order of `data_format`. `SAME` pads with zeros, so that an axis has
    `ceil(size / stride)` outputs, and puts the odd one at the end. `VALID` does not pad.

    >>> image, box = np.arange(9.0).reshape(1, 3, 3, 1), np.ones((2, 2, 1, 1))
    >>> of.ops.conv2d(image, box, [1, 1, 1, 1], "VALID").squeeze()
    array([[ 8., 12.],
           [20., 24.]])
    """)
)

Conv2DBackpropInput = (
    _convolution("Conv2DBackpropInput", f"{FLOATS}, int32")
    .input("input_sizes: int32[_]")
    .input("filter: T[_, _, _, _]")
    .input("out_backprop: T[_, _, _, _]")
    .output("output: T[_, _, _, _]")
    .check(_check_input_sizes)
    .shape_fn(GROUPED.input)
    .saves("filter", "out_backprop")
    .linear("filter", "out_backprop")
    .doc("""The transposed convolution: the gradient of Conv2D with respect to its input.

    `input_sizes` is the shape of the result, or only its height and width.

    >>> box, pixels = np.ones((1, 2, 1, 1)), np.array([1.0, 2.0]).reshape(1, 1, 2, 1)
    >>> of.ops.conv2d_backprop_input([1, 4], box, pixels, [1, 1, 2, 1], "VALID").squeeze()
    array([1., 1., 2., 2.])
    """)
)

Conv2DBackpropFilter = (
    _convolution("Conv2DBackpropFilter")
    .input("input: T[_, _, _, _]")
    .input("filter_sizes: int32[4]")
    .input("out_backprop: T[_, _, _, _]")
    .output("output: T[_, _, _, _]")
    .shape_fn(GROUPED.filter)
    .saves("input", "out_backprop")
    .linear("input", "out_backprop")
    .doc("""The gradient of Conv2D with respect to its filter.

    >>> row, dy = np.arange(3.0).reshape(1, 1, 3, 1), np.ones((1, 1, 2, 1))
    >>> of.ops.conv2d_backprop_filter(row, [1, 2, 1, 1], dy, [1, 1, 1, 1], "VALID").squeeze()
    array([1., 3.])
    """)
)

DepthwiseConv2dNative = (
    _convolution("DepthwiseConv2dNative")
    .input("input: T[_, _, _, _]")
    .input("filter: T[_, _, _, _]")
    .output("output: T[_, _, _, _]")
    .shape_fn(DEPTHWISE.output)
    .saves("input", "filter")
    .linear("input", "filter")
    .doc("""Convolves each channel alone, by a filter of shape `[height, width, in, multiplier]`.

    Channel `c` gives the output's channels from `c * multiplier` on. The attrs are Conv2D's.

    >>> pixel, filter = np.array([[[[1.0, 10.0]]]]), np.array([[[[1.0, 2.0], [3.0, 4.0]]]])
    >>> of.ops.depthwise_conv2d_native(pixel, filter, [1, 1, 1, 1], "VALID").squeeze()
    array([ 1.,  2., 30., 40.])
    """)
)

DepthwiseConv2dNativeBackpropInput = (
    _convolution("DepthwiseConv2dNativeBackpropInput")
    .input("input_sizes: int32[4]")
    .input("filter: T[_, _, _, _]")
    .input("out_backprop: T[_, _, _, _]")
    .output("output: T[_, _, _, _]")
    .shape_fn(DEPTHWISE.input)
    .saves("filter", "out_backprop")
    .linear("filter", "out_backprop")
    .doc("""The gradient of DepthwiseConv2dNative with respect to its input.

    >>> filter, dy = np.array([[[[1.0, 2.0], [3.0, 4.0]]]]), np.ones((1, 1, 1, 4))
    >>> backprop = of.ops.depthwise_conv2d_native_backprop_input
    >>> backprop([1, 1, 1, 2], filter, dy, [1, 1, 1, 1], "VALID").squeeze()
    array([3., 7.])
    """)
)

DepthwiseConv2dNativeBackpropFilter = (
    _convolution("DepthwiseConv2dNativeBackpropFilter")
    .input("input: T[_, _, _, _]")
    .input("filter_sizes: int32[4]")
    .input("out_backprop: T[_, _, _, _]")
    .output("output: T[_, _, _, _]")
    .shape_fn(DEPTHWISE.filter)
    .saves("input", "out_backprop")
    .linear("input", "out_backprop")
    .doc("""The gradient of DepthwiseConv2dNative with respect to its filter.

    >>> pixel, dy = np.array([[[[1.0, 10.0]]]]), np.ones((1, 1, 1, 4))
    >>> backprop = of.ops.depthwise_conv2d_native_backprop_filter
    >>> backprop(pixel, [1, 1, 2, 2], dy, [1, 1, 1, 1], "VALID").ravel()
    array([ 1.,  1., 10., 10.])
    """)
)


def _add_samples(convolve: of.Op, to_input: of.Op, to_filter: of.Op, channels: int) -> None:
    """Give three ops the same calls, with a filter that turns two channels into `channels`."""
    same = {"strides": [1, 2, 1, 1], "padding": "SAME"}
    dilated = {"strides": [1, 1, 1, 1], "padding": "VALID", "dilations": [1, 1, 2, 1]}
    explicit = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 0, 0, 1, 0, 0, 1]}
    channels_first = {"strides": [1, 1, 1, 2], "data_format": "NCHW", **explicit}
    filter = [2, 2, 2, 3]
    for x, y, attrs in [
        ([2, 3, 2, 2], [2, 2, 2, channels], same),
        ([1, 2, 4, 2], [1, 1, 2, channels], dilated),
        ([1, 2, 2, 3], [1, channels, 2, 2], channels_first),
        ([1, 3, 0, 2], [1, 2, 0, channels], same),
    ]:
        convolve.sample(distinct(*x), distinct(*filter), **attrs)
        to_input.sample(x, distinct(*filter), distinct(*y), **attrs)
        to_filter.sample(distinct(*x), filter, distinct(*y), **attrs)


def _add_gradients(convolve: of.Op, to_input: of.Op, to_filter: of.Op) -> None:
    @convolve.gradient
    def _convolve_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, Any]:
        (x, filter), attrs = ctx.inputs, window_attrs(ctx)
        needs_x, needs_filter = ctx.needs_gradient
        return (
            to_input(sizes(x), filter, dy, **attrs) if needs_x else None,
            to_filter(x, sizes(filter), dy, **attrs) if needs_filter else None,
        )

    @to_input.gradient
    def _to_input_gradient(ctx: of.GradientContext, dx: Any) -> tuple[None, Any, Any]:
        (_, filter, y), attrs = ctx.inputs, window_attrs(ctx)
        _, needs_filter, needs_y = ctx.needs_gradient
        return (
            None,
            to_filter(dx, sizes(filter), y, **attrs) if needs_filter else None,
            convolve(dx, filter, **attrs) if needs_y else None,
        )

    @to_filter.gradient
    def _to_filter_gradient(ctx: of.GradientContext, dfilter: Any) -> tuple[Any, None, Any]:
        (x, _, y), attrs = ctx.inputs, window_attrs(ctx)
        needs_x, _, needs_y = ctx.needs_gradient
        return (
            to_input(sizes(x), dfilter, y, **attrs) if needs_x else None,
            None,
            convolve(x, dfilter, **attrs) if needs_y else None,
        )


_GROUPED_OPS = Conv2D, Conv2DBackpropInput, Conv2DBackpropFilter
_DEPTHWISE_OPS = (
    DepthwiseConv2dNative,
    DepthwiseConv2dNativeBackpropInput,
    DepthwiseConv2dNativeBackpropFilter,
)
_add_samples(*_GROUPED_OPS, channels=3)
_add_samples(*_DEPTHWISE_OPS, channels=6)
_add_gradients(*_GROUPED_OPS)
_add_gradients(*_DEPTHWISE_OPS)
