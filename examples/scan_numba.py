"""A linear recurrence, which no formula of array ops does well, as a numba loop with a gradient.

pip install numba
python examples/scan_numba.py
"""

import numpy as np

import opforge as of

Scan = (
    of.register_op("Scan")
    .attr("T: {float, double}")
    .attr("start: float = 0")
    .input("decay: T[n]")
    .input("x: T[..., n]")
    .output("h: T[..., n]")
    .batched()
    .saves("decay", "h")
    .doc("Along each row, h[i] = decay[i] * h[i - 1] + x[i], where h[-1] is `start`.")
)


@Scan.kernel(library="numba")
def scan(decay, x, h, *, start):
    for row in np.ndindex(x.shape[:-1]):
        inputs, states, state = x[row], h[row], start
        for i in range(len(decay)):
            states[i] = state = decay[i] * state + inputs[i]


@Scan.gradient_kernel(library="numba")
def scan_gradient(decay, h, d_h, d_decay, d_x, *, start):
    d_decay[:] = 0
    for row in np.ndindex(h.shape[:-1]):
        states, d_states, d_inputs, carried = h[row], d_h[row], d_x[row], 0.0
        for i in range(len(decay) - 1, -1, -1):
            d_inputs[i] = carried = carried + d_states[i]
            d_decay[i] += carried * (states[i - 1] if i else start)
            carried *= decay[i]


if __name__ == "__main__":
    decay, x = np.float32([1, 0.5, 0.5]), np.float32([[4, 0, 0], [1, 1, 1]])
    print(Scan(decay, x))
    print(of.grad(lambda decay: of.ops.sum(Scan(decay, x), [0, 1]))(decay))
    print(of.check_op(Scan))
