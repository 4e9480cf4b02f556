"""The standard ops: declarations, shape rules and gradients, with a module for each family."""

from opforge_ops.library import registry

__all__ = ["registry"]
