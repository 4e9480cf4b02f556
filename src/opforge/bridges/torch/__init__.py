"""The bridge to PyTorch."""

from opforge.bridges.torch.custom_op import find
from opforge.bridges.torch.frontend import BRIDGE

__all__ = ["BRIDGE", "find"]
