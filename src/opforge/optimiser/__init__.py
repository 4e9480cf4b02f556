"""Rewrites a private copy of the nodes that a run needs. A Session imports it on first use."""

from opforge.optimiser.passes import optimise as optimise
from opforge.optimiser.rewrites import rewrite
from opforge.optimiser.workspace import producer, readers

__all__ = ["producer", "readers", "rewrite"]
