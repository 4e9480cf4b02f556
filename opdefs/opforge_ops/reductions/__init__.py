"""Ops that combine or rank the elements along some axes."""

from opforge_ops.reductions import accumulating, ranking, reducing

__all__ = ["accumulating", "ranking", "reducing"]
