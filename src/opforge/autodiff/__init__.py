"""Reverse-mode differentiation, in graphs and eagerly, from one set of rules."""

from opforge.autodiff import decomposed  # noqa: F401 (it adds its walk to the rules)
from opforge.autodiff.eager import grad, value_and_grad
from opforge.autodiff.symbolic import gradients

__all__ = ["grad", "gradients", "value_and_grad"]
