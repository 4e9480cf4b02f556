"""What PyTorch may be doing around a call."""

from __future__ import annotations

from contextvars import ContextVar

from torch.autograd import forward_ad

from opforge.bridges.torch.private import forward_level, is_transforming

in_graph = ContextVar("in_graph", default=False)
"""Whether the call at hand comes from a graph that the compiler made."""


def may_be_in_forward_mode() -> bool:
    """A compiled graph enters it without telling `forward_ad`."""
    return forward_level(forward_ad) >= 0 or is_transforming() or in_graph.get()
