"""The convolution ops."""

import opforge as of
from opforge_ops.convolution.shapes import DEPTHWISE, GROUPED, check_input_sizes, check_window
from opforge_ops.library import FLOATS, declare
from opforge_ops.windows import IMAGES, VOLUMES, Space, per_axis, with_padding


def _convolution(name: str, space: Space, types: str) -> of.Op:
    op = declare(name).attr(f"T: {{{types}}}").attr(per_axis("strides", space))
    if name.startswith("Conv2D"):
        op.attr("use_cudnn_on_gpu: bool = true")
    return (
        with_padding(op, explicit=space is IMAGES)
        .attr(space.data_format)
        .attr(f"{per_axis('dilations', space)} = {[1] * space.rank}")
        .output(f"output: T{space.pattern}")
        .check(check_window)
    )


def _forward(name: str, space: Space, types: str = FLOATS) -> of.Op:
    return (
        _convolution(name, space, types)
        .input(f"input: T{space.pattern}")
        .input(f"filter: T{space.pattern}")
        .saves("input", "filter")
        .linear("input", "filter")
    )


def _to_input(name: str, space: Space, sizes: str, types: str = FLOATS) -> of.Op:
    return (
        _convolution(name, space, types)
        .input(f"input_sizes: {sizes}")
        .input(f"filter: T{space.pattern}")
        .input(f"out_backprop: T{space.pattern}")
        .saves("filter", "out_backprop")
        .linear("filter", "out_backprop")
    )


def _to_filter(name: str, space: Space) -> of.Op:
    return (
        _convolution(name, space, FLOATS)
        .input(f"input: T{space.pattern}")
        .input(f"filter_sizes: int32[{space.rank}]")
        .input(f"out_backprop: T{space.pattern}")
        .saves("input", "out_backprop")
        .linear("input", "out_backprop")
    )


Conv2D = (
    _forward("Conv2D", IMAGES, f"{FLOATS}, int32")
    .shape_fn(GROUPED.output)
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
    _to_input("Conv2DBackpropInput", IMAGES, "int32[_]", f"{FLOATS}, int32")
    .shape_fn(GROUPED.input)
    .check(check_input_sizes)
    .doc("""The transposed convolution: the gradient of Conv2D with respect to its input.

    `input_sizes` is the shape of the result, or only its height and width.

    >>> box, pixels = np.ones((1, 2, 1, 1)), np.array([1.0, 2.0]).reshape(1, 1, 2, 1)
    >>> of.ops.conv2d_backprop_input([1, 4], box, pixels, [1, 1, 2, 1], "VALID").squeeze()
    array([1., 1., 2., 2.])
    """)
)

Conv2DBackpropFilter = (
    _to_filter("Conv2DBackpropFilter", IMAGES)
    .shape_fn(GROUPED.filter)
    .doc("""The gradient of Conv2D with respect to its filter.

    >>> row, dy = np.arange(3.0).reshape(1, 1, 3, 1), np.ones((1, 1, 2, 1))
    >>> of.ops.conv2d_backprop_filter(row, [1, 2, 1, 1], dy, [1, 1, 1, 1], "VALID").squeeze()
    array([1., 3.])
    """)
)

Conv3D = (
    _forward("Conv3D", VOLUMES)
    .shape_fn(GROUPED.output)
    .doc("""Conv2D for volumes, by a filter of shape `[depth, height, width, in, out]`.

    >>> volume, box = np.arange(8.0).reshape(1, 2, 2, 2, 1), np.ones((2, 2, 1, 1, 1))
    >>> of.ops.conv3d(volume, box, [1, 1, 1, 1, 1], "VALID").squeeze()
    array([12., 16.])
    """)
)

Conv3DBackpropInputV2 = (
    _to_input("Conv3DBackpropInputV2", VOLUMES, "Tshape[5]")
    .shape_fn(GROUPED.input)
    .attr("Tshape: {int32, int64} = int32")
    .doc("""The transposed convolution of volumes: the gradient of Conv3D with respect to its input.

    >>> box, voxel = np.ones((2, 1, 1, 1, 1)), np.full((1, 1, 1, 1, 1), 3.0)
    >>> of.ops.conv3d_backprop_input_v2([1, 2, 1, 1, 1], box, voxel, [1] * 5, "VALID").squeeze()
    array([3., 3.])
    """)
)

Conv3DBackpropFilterV2 = (
    _to_filter("Conv3DBackpropFilterV2", VOLUMES)
    .shape_fn(GROUPED.filter)
    .doc("""The gradient of Conv3D with respect to its filter.

    >>> column, dy = np.arange(3.0).reshape(1, 3, 1, 1, 1), np.ones((1, 2, 1, 1, 1))
    >>> of.ops.conv3d_backprop_filter_v2(column, [2, 1, 1, 1, 1], dy, [1] * 5, "VALID").squeeze()
    array([1., 3.])
    """)
)

DepthwiseConv2dNative = (
    _forward("DepthwiseConv2dNative", IMAGES)
    .shape_fn(DEPTHWISE.output)
    .doc("""Convolves each channel alone, by a filter of shape `[height, width, in, multiplier]`.

    Channel `c` gives the output's channels from `c * multiplier` on. The attrs are Conv2D's.

    >>> pixel, filter = np.array([[[[1.0, 10.0]]]]), np.array([[[[1.0, 2.0], [3.0, 4.0]]]])
    >>> of.ops.depthwise_conv2d_native(pixel, filter, [1, 1, 1, 1], "VALID").squeeze()
    array([ 1.,  2., 30., 40.])
    """)
)

DepthwiseConv2dNativeBackpropInput = (
    _to_input("DepthwiseConv2dNativeBackpropInput", IMAGES, "int32[4]")
    .shape_fn(DEPTHWISE.input)
    .doc("""The gradient of DepthwiseConv2dNative with respect to its input.

    >>> filter, dy = np.array([[[[1.0, 2.0], [3.0, 4.0]]]]), np.ones((1, 1, 1, 4))
    >>> backprop = of.ops.depthwise_conv2d_native_backprop_input
    >>> backprop([1, 1, 1, 2], filter, dy, [1, 1, 1, 1], "VALID").squeeze()
    array([3., 7.])
    """)
)

DepthwiseConv2dNativeBackpropFilter = (
    _to_filter("DepthwiseConv2dNativeBackpropFilter", IMAGES)
    .shape_fn(DEPTHWISE.filter)
    .doc("""The gradient of DepthwiseConv2dNative with respect to its filter.

    >>> pixel, dy = np.array([[[[1.0, 10.0]]]]), np.ones((1, 1, 1, 4))
    >>> backprop = of.ops.depthwise_conv2d_native_backprop_filter
    >>> backprop(pixel, [1, 1, 2, 2], dy, [1, 1, 1, 1], "VALID").ravel()
    array([ 1.,  1., 10., 10.])
    """)
)

CONV_2D = Conv2D, Conv2DBackpropInput, Conv2DBackpropFilter
CONV_3D = Conv3D, Conv3DBackpropInputV2, Conv3DBackpropFilterV2
DEPTHWISE_2D = (
    DepthwiseConv2dNative,
    DepthwiseConv2dNativeBackpropInput,
    DepthwiseConv2dNativeBackpropFilter,
)
