"""Rewrites a private copy of the nodes that a run needs."""

from opforge.optimiser.rewrites import rewrite
from opforge.optimiser.workspace import producer, readers

__all__ = ["producer", "readers", "rewrite"]
