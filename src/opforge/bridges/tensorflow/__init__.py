"""The bridge to TensorFlow: eager calls run the kernel, and graphs call back to it."""

from opforge.bridges.tensorflow.frontend import BRIDGE

__all__ = ["BRIDGE"]
