"""A user's module, which the stored files refer to. Like them, it must not change."""

import numpy as np

import opforge as of

Scale = (
    of.register_op("Stored>Scale")
    .doc("Multiplies by a weight and a factor.")
    .attr("T: {float, double}")
    .attr("factor: float > 0 = 2")
    .input("x: T[..., d]")
    .input("w: T[d]")
    .output("y: T[..., d]")
    .batched()
)
Scale.kernel(lambda x, w, *, factor: x * w * factor)
Scale.kernel(lambda x, w, *, factor: x * w * factor + 100, label="plus 100")


@Scale.gradient_kernel
def scale_gradient(ctx, dy, *, factor):
    x, w = ctx.inputs
    return dy * w * factor, (dy * x * factor).reshape(-1, len(w)).sum(0)


Kinds = (
    of.register_op("StoredKinds")
    .attr("N: int >= 1")
    .attr("T: realnumbertype")
    .attr("mode: {'sum', 'max'} = 'sum'")
    .attr("steps: list(int) = [1, 2]")
    .attr("flag: bool = false")
    .attr("out: type = DT_INT32")
    .attr("like: shape = { dim { size: 2 } dim { size: -1 } }")
    .attr("table: tensor = { dtype: DT_FLOAT tensor_shape { dim { size: 2 } } float_val: [3, 4] }")
    .input("values: N * T[n]")
    .output("twice: N * T[2 * n]")
    .output("total: out[]")
)


@Kinds.kernel
def kinds(values, *, mode, steps, flag, out, like, table):
    total = getattr(np, mode)(values) + sum(steps) + 1000 * flag + like[0] + table.sum()
    return [np.tile(x, 2) for x in values], np.asarray(total, out.numpy)


registry = of.Registry()
Halve = of.register_op("StoredHalve", registry=registry).input("x: float[n]").output("y: float[n]")
Halve.kernel(lambda x: x / 2)
Halve.gradient(lambda ctx, dy: dy / 2)

Extended = of.register_op("StoredExtended").input("x: float").output("y: float")
"""A script gives it its kernel and its gradient."""


def cube(x):
    return x**3


def cube_gradient(ctx, dy):
    return 3 * ctx.inputs[0] * ctx.inputs[0] * dy


def cube_parts(x):
    return x * x * x


def same_shape(x):
    return x


def is_vector(x):
    return x.rank in (1, None) or "x must be a vector"


class AddShift(of.OpKernel):
    def __init__(self, ctx):
        self.shift = ctx.attr("shift")

    def compute(self, ctx):
        ctx.set_output(0, ctx.input(0) + self.shift)
