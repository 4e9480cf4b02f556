"""A custom op from start to finish: declaration, kernel, gradient and tests."""

import numpy as np

import opforge as of

RmsNorm = (
    of.register_op("RmsNorm")
    .attr("T: {bfloat16, float, double}")
    .attr("eps: float > 0 = 1e-6")
    .input("x: T[..., d]")
    .input("w: T[d]")
    .output("y: T[..., d]")
    .batched()
    .doc("Scales each row of x to a root mean square of 1, then multiplies it by w.")
)


def inverse_rms(x, eps):
    wide = x.astype(np.promote_types(x.dtype, np.float32))  # bfloat16 is too coarse to sum in
    return 1 / np.sqrt(np.mean(wide * wide, axis=-1, keepdims=True) + eps)


@RmsNorm.kernel
def rms_norm(x, w, *, eps):
    return (x * inverse_rms(x, eps) * w).astype(x.dtype)


@RmsNorm.gradient_kernel
def rms_norm_grad(ctx, dy, *, eps):
    x, w = ctx.inputs
    scale = inverse_rms(x, eps)
    unit, weighted = x * scale, dy * scale * w
    dx = weighted - unit * np.mean(weighted * unit, axis=-1, keepdims=True)
    dw = np.sum(dy * unit, axis=tuple(range(x.ndim - 1)))
    return dx.astype(x.dtype), dw.astype(w.dtype)


if __name__ == "__main__":
    print(RmsNorm([[3.0, 4.0]], [1.0, 2.0]))
    print(of.check_op(RmsNorm))
