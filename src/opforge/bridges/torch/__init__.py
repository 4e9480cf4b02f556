"""The bridge to PyTorch."""

from opforge.bridges.torch.definition import find
from opforge.bridges.torch.frontend import BRIDGE

__all__ = ["BRIDGE", "find"]
