"""A Triton kernel for an op, called on PyTorch's CUDA tensors. It needs a GPU."""

import math

import torch
import triton
import triton.language as tl

import opforge as of

RmsNorm = (
    of.register_op("RmsNorm")
    .attr("T: {half, float}")
    .attr("eps: float > 0 = 1e-6")
    .input("x: T[..., d]")
    .input("w: T[d]")
    .output("y: T[..., d]")
    .doc("Scales each row of x to a root mean square of 1, then multiplies it by w.")
)


@RmsNorm.kernel(library="array_api")  # it serves every other caller, and gives the gradient
def rms_norm(x, w, *, eps, xp):
    wide = xp.astype(x, xp.float32)
    unit = wide / xp.sqrt(xp.mean(wide * wide, axis=-1, keepdims=True) + eps)
    return xp.astype(unit * xp.astype(w, xp.float32), x.dtype)


@triton.jit
def normalise_row(x, w, y, d, eps, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside, places = columns < d, tl.program_id(0).to(tl.int64) * d + columns
    row = tl.load(x + places, mask=inside, other=0).to(tl.float32)
    unit = row / tl.sqrt(tl.sum(row * row) / d + eps)
    tl.store(y + places, unit * tl.load(w + columns, mask=inside), mask=inside)


@RmsNorm.kernel(library="torch", device="cuda", fills_outputs=True, contiguous=True)
def rms_norm_triton(x, w, y, *, eps):
    if y.numel():
        rows, d = math.prod(x.shape[:-1]), len(w)
        normalise_row[(rows,)](x, w, y, d, eps, BLOCK=triton.next_power_of_2(d))


def compare_with_pytorch(device):
    x = torch.randn(1000, 8, device=device).T.requires_grad_()
    w = torch.rand(1000, device=device, requires_grad=True)
    ours, theirs = RmsNorm(x, w), torch.nn.functional.rms_norm(x, [1000], w, eps=1e-6)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), [x, w]) for y in (ours, theirs)))
    print(f"RmsNorm and its gradient agree with PyTorch's on {ours.device}")


if __name__ == "__main__":
    compare_with_pytorch("cuda")
