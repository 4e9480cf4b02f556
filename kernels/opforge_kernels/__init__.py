"""Kernels for the standard ops, by back end. Importing this package registers them."""

import opforge_kernels.array_api
import opforge_kernels.fast
import opforge_kernels.numpy
import opforge_kernels.tensorflow  # noqa: F401
from opforge_ops import registry

__all__ = ["registry"]
