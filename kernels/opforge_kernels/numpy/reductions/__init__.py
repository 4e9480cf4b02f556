"""Kernels that combine or rank the elements along some axes."""

from opforge_kernels.numpy.reductions import accumulating, ranking, reducing

__all__ = ["accumulating", "ranking", "reducing"]
