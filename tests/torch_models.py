"""Inputs, a reference and a module for the tests of the PyTorch bridge."""

import numpy as np
import torch

from bridged_ops import normal


def tensor(*shape, seed=0, dtype=np.float32, requires_grad=False):
    return torch.tensor(normal(*shape, seed=seed, dtype=dtype), requires_grad=requires_grad)


def reference(x, w, eps=1e-6):
    return torch.nn.functional.rms_norm(x, w.shape, w, eps)


class Norm(torch.nn.Module):
    def __init__(self, op):
        super().__init__()
        self.op, self.eps, self.weight = op, 0.25, torch.nn.Parameter(tensor(4))

    def forward(self, x):
        return self.op(x, self.weight, eps=self.eps)
