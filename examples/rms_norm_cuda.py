"""A raw CUDA kernel for an op, called on PyTorch's CUDA tensors. It needs a GPU.

The gradient is made of standard ops, so it runs on the GPU too.
"""

import math
from pathlib import Path

import cupy
import numpy as np

import opforge as of
from opforge import ops

RmsNorm = (
    of.register_op("RmsNorm")
    .attr("T: {float, double}")
    .attr("eps: float > 0 = 1e-6")
    .input("x: T[..., d]")
    .input("w: T[d]")
    .output("y: T[..., d]")
    .batched()
    .doc("Scales each row of x to a root mean square of 1, then multiplies it by w.")
)

INSTANCES = {"float32": "rms_norm<float>", "float64": "rms_norm<double>"}
SOURCE = Path(__file__).with_name("rms_norm.cu").read_text()
MODULE = cupy.RawModule(code=SOURCE, name_expressions=list(INSTANCES.values()))
THREADS, MAX_BLOCKS = 128, 65535


@RmsNorm.kernel(device="cuda")
def rms_norm(x, w, *, eps, T):
    x, w = cupy.asarray(x, order="C"), cupy.asarray(w, order="C")
    y, rows = cupy.empty(x.shape, x.dtype), math.prod(x.shape[:-1])
    if y.size:
        arguments = x, w, y, np.int64(rows), np.int64(w.size), T.numpy.type(eps)
        MODULE.get_function(INSTANCES[T.name])((min(rows, MAX_BLOCKS),), (THREADS,), arguments)
    return y


@RmsNorm.decomposition  # it is the CPU's kernel, and the gradient everywhere
def from_standard_ops(x, w, *, eps):
    mean_square = ops.mean(ops.square(x), -1, keep_dims=True)
    return ops.mul(ops.mul(x, ops.rsqrt(ops.add_v2(mean_square, eps))), w)


if __name__ == "__main__":
    import torch

    x = torch.randn(8, 1024, device="cuda", requires_grad=True)
    w = torch.ones(1024, device="cuda", requires_grad=True)
    ours, theirs = RmsNorm(x, w), torch.nn.functional.rms_norm(x, [1024], w, eps=1e-6)
    torch.testing.assert_close(ours, theirs)
    gradients = (torch.autograd.grad(y.sum(), [x, w]) for y in (ours, theirs))
    torch.testing.assert_close(*gradients)
    print(f"RmsNorm and its gradient agree with PyTorch's on {ours.device}")
