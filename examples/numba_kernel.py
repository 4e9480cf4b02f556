"""A kernel of your own in numba, beside a NumPy one that serves every other dtype.

pip install numba
python examples/numba_kernel.py
"""

import numba
import numpy as np

import opforge as of

Smooth = (
    of.register_op("Smooth")
    .attr("T: {half, float, double}")
    .attr("weight: float > 0 <= 1 = 0.5")
    .input("x: T[..., n]")
    .output("y: T[..., n]")
    .batched()
    .not_differentiable()
    .doc("The exponential moving average of each row, starting from 0.")
)


@Smooth.kernel
def smooth(x, *, weight):
    y, level = np.empty_like(x), np.zeros(x.shape[:-1])
    for i in range(x.shape[-1]):
        y[..., i] = level = weight * x[..., i].astype(float) + (1 - weight) * level
    return y


# With nogil, the threads that share a Session run this side by side. Leave out parallel=True:
# most of numba's threading layers are not safe under both threads and fork.
@numba.njit(nogil=True, cache=True)
def smooth_rows(x, weight, y):
    for row in range(x.shape[0]):
        level = 0.0
        for i in range(x.shape[1]):
            level = weight * x[row, i] + (1 - weight) * level
            y[row, i] = level


@Smooth.kernel(T=["float", "double"], priority=1)
def smooth_compiled(x, *, weight):
    y = np.empty(x.shape, x.dtype)
    if y.size:
        smooth_rows(x.reshape(-1, x.shape[-1]), weight, y.reshape(-1, x.shape[-1]))
    return y


if __name__ == "__main__":
    print(Smooth([4.0, 4.0, 0.0]))
    print(of.check_op(Smooth))  # which also compares the two kernels
