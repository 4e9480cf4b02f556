"""Convolutions of images and volumes.

Each comes as three ops, which give the output, the input's gradient and the filter's gradient
from the other two.
"""

# ruff: noqa: F401 (importing a module registers its rules)
from opforge_ops.convolution import gradients, samples
from opforge_ops.convolution.declarations import (
    Conv2D,
    Conv2DBackpropFilter,
    Conv2DBackpropInput,
    Conv3D,
    Conv3DBackpropFilterV2,
    Conv3DBackpropInputV2,
    DepthwiseConv2dNative,
    DepthwiseConv2dNativeBackpropFilter,
    DepthwiseConv2dNativeBackpropInput,
)
from opforge_ops.convolution.shapes import DEPTHWISE, GROUPED, check_window

__all__ = [
    "DEPTHWISE",
    "GROUPED",
    "Conv2D",
    "Conv2DBackpropFilter",
    "Conv2DBackpropInput",
    "Conv3D",
    "Conv3DBackpropFilterV2",
    "Conv3DBackpropInputV2",
    "DepthwiseConv2dNative",
    "DepthwiseConv2dNativeBackpropFilter",
    "DepthwiseConv2dNativeBackpropInput",
    "check_window",
]
