"""Ops for the tests of functions."""

import numpy as np

import opforge as of

registry = of.Registry()

Repeat = (
    of.register_op("Repeat", registry=registry)
    .attr("f: func")
    .attr("times: int >= 0 = 1")
    .input("x: float[...]")
    .output("y: float[...]")
)


@Repeat.kernel
def repeat(x, *, f, times):
    for _ in range(times):
        x = f(x)
    return x


@Repeat.gradient
def _(ctx, dy, *, f, times):
    def weighted(x):
        for _ in range(times):
            x = f(x)
        return x * dy

    return of.grad(weighted)(*ctx.inputs)


def spy(stateful=False):
    """An op that passes a float on, and the list of all that it has seen."""
    op = of.register_op("Spy", registry=of.Registry()).input("x: float[...]")
    op, seen = op.output("y: float[...]"), []
    if stateful:
        op.stateful()

    @op.kernel
    def record(x):
        seen.append(x.tolist())
        return np.array(x)

    op.gradient(lambda ctx, dy: dy)
    return op, seen
