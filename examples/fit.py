"""Fits a small network whose activation is a custom op."""

import numpy as np

import opforge as of

Snake = (
    of.register_op("Snake")
    .attr("T: {float, double}")
    .input("x: T[..., d]")
    .input("frequency: T[d]")
    .output("y: T[..., d]")
    .batched()
    .doc("`x + sin(frequency * x) ** 2`, an activation for periodic data.")
)


@Snake.kernel
def snake(x, frequency):
    return x + np.sin(frequency * x) ** 2


@Snake.gradient_kernel
def snake_gradient(ctx, dy):
    x, frequency = ctx.inputs
    slope = dy * np.sin(2 * frequency * x)
    return dy + slope * frequency, (slope * x).sum(axis=tuple(range(x.ndim - 1)))


def loss(weights, x, y):
    hidden = Snake(x @ weights["first"] + weights["bias"], weights["frequency"])
    return of.ops.mean((hidden @ weights["second"] - y) ** 2, [0, 1])


def main() -> None:
    x = np.linspace(-2, 2, 64, dtype=np.float32)[:, None]
    y = np.sin(2 * x)
    weights = {
        "first": of.Tensor.randn((1, 16), seed=0),
        "bias": of.Tensor.randn(16, seed=1),
        "frequency": of.Tensor.ones(16),
        "second": of.Tensor.zeros((16, 1)),
    }
    for step in range(401):
        error, gradients = of.value_and_grad(loss)(weights, x, y)
        for name in weights:
            weights[name] -= 0.02 * gradients[name]
        if step % 100 == 0:
            print(f"step {step:3}  loss {error:.4f}")


if __name__ == "__main__":
    main()
