"""`of.grad` and `of.gradients`: the reverse walk over a function, and over a graph."""

from opforge.autodiff.eager import grad, jvp, value_and_grad
from opforge.autodiff.symbolic import gradients

__all__ = ["grad", "gradients", "jvp", "value_and_grad"]
