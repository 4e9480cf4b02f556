"""The activation functions of neural networks, element by element."""

from typing import Any

import opforge as of
from opforge_ops.complex_numbers import conj
from opforge_ops.library import COMPLEX, FLOATS, REALS, declare, ops
from opforge_ops.pointwise import unary


def _activation(op: of.Op, type_spec: str) -> of.Op:
    return op.attr(type_spec).input("features: T[...]").output("activations: T[...]").batched()


Relu = (
    _activation(declare("Relu"), f"T: {{{REALS}}}")
    .saves("activations")
    .doc("""Computes `max(features, 0)`.

    >>> of.ops.relu([-1.0, 2.0])
    Tensor([0., 2.], dtype=float32)
    """)
)


@Relu.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    (y,) = ctx.outputs
    return ops.select_v2(ops.greater(y, 0), dy, 0)


Relu6 = (
    _activation(declare("Relu6"), f"T: {{{REALS}}}")
    .saves("features")
    .doc("""Computes `min(max(features, 0), 6)`.

    >>> of.ops.relu6([-1.0, 2.0, 7.0])
    Tensor([0., 2., 6.], dtype=float32)
    """)
)


@Relu6.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    (x,) = ctx.inputs
    return ops.select_v2(ops.logical_and(ops.greater(x, 0), ops.less(x, 6)), dy, 0)


LeakyRelu = (
    _activation(declare("LeakyRelu").attr("alpha: float = 0.2"), f"T: {{{FLOATS}}} = float")
    .saves("features")
    .doc("""Keeps positive features, and multiplies the others by `alpha`.

    >>> of.ops.leaky_relu([-1.0, 2.0], alpha=0.5)
    Tensor([-0.5,  2. ], dtype=float32)
    """)
)


@LeakyRelu.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    (x,) = ctx.inputs
    return ops.select_v2(ops.greater(x, 0), dy, ops.mul(dy, ctx.attrs["alpha"]))


ThresholdRelu = (
    unary(declare("ThresholdRelu"), REALS)
    .attr("thresh: float = 0")
    .saves("x")
    .doc("""Keeps `x` where it is above `thresh`, and gives 0 elsewhere. TensorFlow lacks this op.

    >>> of.ops.threshold_relu([0.25, 0.5, 0.75], thresh=0.5)
    Tensor([0.  , 0.  , 0.75], dtype=float32)
    """)
)


@ThresholdRelu.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    (x,) = ctx.inputs
    return ops.select_v2(ops.greater(x, ctx.attrs["thresh"]), dy, 0)


Elu = (
    _activation(declare("Elu"), f"T: {{{FLOATS}}}")
    .saves("features")
    .doc("""Keeps positive features, and gives `exp(features) - 1` for the others.

    >>> of.ops.elu([-np.inf, 2.0])
    Tensor([-1.,  2.], dtype=float32)
    """)
)


@Elu.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    (x,) = ctx.inputs
    return ops.mul(dy, ops.exp(ops.minimum(x, 0)))


Sigmoid = (
    unary(declare("Sigmoid"), f"{FLOATS}, {COMPLEX}")
    .saves("y")
    .doc("""Computes `1 / (1 + exp(-x))`.

    >>> of.ops.sigmoid([-1000.0, 0.0, 1000.0])
    Tensor([0. , 0.5, 1. ], dtype=float32)
    """)
)


@Sigmoid.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    y = conj(*ctx.outputs)
    return ops.mul(dy, ops.mul(y, ops.sub(1, y)))


Softplus = (
    _activation(declare("Softplus"), f"T: {{{FLOATS}}}")
    .saves("features")
    .doc("""Computes `log(1 + exp(features))`, without overflow.

    >>> of.ops.softplus([-1000.0, 1000.0])
    Tensor([   0., 1000.], dtype=float32)
    """)
)


@Softplus.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    (x,) = ctx.inputs
    return ops.mul(dy, ops.sigmoid(x))


SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772

Selu = (
    _activation(declare("Selu"), f"T: {{{FLOATS}}}")
    .saves("features")
    .doc("""Elu with its two sides scaled, so that standard normal features keep their moments.

    >>> of.ops.selu([-np.inf, 1.0])
    Tensor([-1.7580993,  1.050701 ], dtype=float32)
    """)
)


@Selu.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    (x,) = ctx.inputs
    below = ops.mul(ops.exp(ops.minimum(x, 0)), SELU_SCALE * SELU_ALPHA)
    return ops.mul(dy, ops.select_v2(ops.less(x, 0), below, SELU_SCALE))


Softsign = (
    _activation(declare("Softsign"), f"T: {{{FLOATS}}}")
    .saves("features")
    .doc("""Computes `features / (abs(features) + 1)`.

    >>> of.ops.softsign([-1.0, 3.0])
    Tensor([-0.5 ,  0.75], dtype=float32)
    """)
)


@Softsign.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    divisor = ops.add_v2(ops.abs(*ctx.inputs), 1)
    return ops.real_div(ops.real_div(dy, divisor), divisor)  # its square could overflow
