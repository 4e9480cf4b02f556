"""RmsNorm with its kernel and its gradient kernel in C++."""

import numpy as np

import opforge as of

RmsNorm = (
    of.register_op("RmsNorm")
    .attr("T: {float, double}")
    .attr("eps: float > 0 = 1e-6")
    .input("x: T[..., d]")
    .input("w: T[d]")
    .output("y: T[..., d]")
    .batched()
    .saves("x", "w")
)
RmsNorm.kernel(of.cpp("rms_norm.cc", "rms_norm"))
RmsNorm.gradient_kernel(of.cpp("rms_norm.cc", "rms_norm_grad"))

if __name__ == "__main__":
    x, w = np.float32([[3, 4], [6, 8]]), np.float32([1, 2])
    print(RmsNorm(x, w))
    print(of.grad(lambda w: of.ops.sum(RmsNorm(x, w), [0, 1]))(w))
    of.check_op(RmsNorm)
