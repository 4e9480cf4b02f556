"""The ops that the optimiser rewrites to. They appear only in plans, and are no public promise.

Weights are attrs, so that a kernel can rearrange them once. An `addends` list holds at most one
tensor, which broadcasts against the result and is added after the bias, before the activation.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import opforge as of
from opforge_ops.convolution import DEPTHWISE, GROUPED, check_window
from opforge_ops.windows import EXPLICIT_PADDINGS, PADDING, per_axis

registry = of.Registry()

UNARY = (
    *("Abs", "Neg", "Square", "Sqrt", "Rsqrt", "Reciprocal", "Exp", "Log", "Tanh", "Erf"),
    *("Relu", "Relu6", "Elu", "Sigmoid", "Softplus", "Gelu", "Cube"),
)
BINARY = ("AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "SquaredDifference", "LeakyRelu")
"""What a program may use. The second operand of LeakyRelu is its `alpha`."""


class Instruction(NamedTuple):
    """A line of a program. Values are numbered: the inputs, the constants, then lines' results."""

    op: str
    operands: tuple[int, ...]

    @staticmethod
    def parse(line: str) -> "Instruction":
        op, *operands = line.split(" ")
        return Instruction(op, tuple(map(int, operands)))

    def __str__(self) -> str:
        return " ".join([self.op, *map(str, self.operands)])


def _declare(name: str) -> of.Op:
    return of.register_op(name, registry=registry).attr("T: {float, double}")


def _weighted(name: str, pattern: str, weights: str) -> of.Op:
    return (
        _declare(name)
        .input(f"x: T{pattern}")
        .input("addends: N * T")
        .output("y: T")
        .attr("N: int >= 0 <= 1")
        .attr(f"{weights}: tensor")
        .attr("bias: tensor")
        .attr("activation: {'None', 'Relu', 'Relu6', 'Gelu', 'Swish'} = 'None'")
    )


def _require(name: str, array: Any, T: of.DType, shape: Sequence[int | None]) -> None:
    if array.dtype != T.numpy or not of.Shape(shape).is_compatible_with(array.shape):
        raise ValueError(
            f"{name} is {array.dtype}{of.Shape(array.shape)}, but must be {T}{of.Shape(shape)}"
        )


def _convolution(name: str, rules: Any) -> of.Op:
    def shape(x: of.Shape, addends: list[of.Shape], **attrs: Any) -> of.Shape:
        filter = attrs.pop("filter")
        _require("filter", filter, attrs["T"], [None] * 4)
        y: of.Shape = rules.output(x, of.Shape(filter.shape), **attrs)
        _require("bias", attrs["bias"], attrs["T"], [y[3]])
        return y.broadcast(*addends)

    return (
        _weighted(name, "[_, _, _, _]", "filter")
        .attr(per_axis("strides"))
        .attr(PADDING)
        .attr(EXPLICIT_PADDINGS)
        .attr(f"{per_axis('dilations')} = [1, 1, 1, 1]")
        .attr("data_format: {'NHWC'} = 'NHWC'")
        .check(check_window)
        .shape_fn(shape)
    )


FusedConv2D = _convolution("FusedConv2D", GROUPED).doc(
    "`activation(Conv2D(x, filter) + bias + addend)`."
)

FusedDepthwiseConv2D = _convolution("FusedDepthwiseConv2D", DEPTHWISE).doc(
    "`activation(DepthwiseConv2dNative(x, filter) + bias + addend)`."
)


def _mat_mul_shape(
    x: of.Shape, addends: list[of.Shape], *, T: of.DType, weights: Any, bias: Any
) -> of.Shape:
    _require("weights", weights, T, [x[-1], None])
    _require("bias", bias, T, weights.shape[1:])
    return (x[:-1] + of.Shape(bias.shape)).broadcast(*addends)


FusedMatMul = (
    _weighted("FusedMatMul", "[..., _]", "weights")
    .shape_fn(_mat_mul_shape)
    .doc("`activation(x @ weights + bias + addend)`, for a matrix of weights.")
)


def _check_layer_norm(x: of.Shape, *, T: of.DType, scale: Any, offset: Any) -> None:
    _require("scale", scale, T, [x[-1]])
    _require("offset", offset, T, scale.shape)


LayerNorm = (
    _declare("LayerNorm")
    .input("x: T[..., d]")
    .output("y: T[..., d]")
    .attr("scale: tensor")
    .attr("offset: tensor")
    .attr("epsilon: float")
    .check(_check_layer_norm)
    .doc("`(x - mean) / sqrt(variance + epsilon) * scale + offset`, along the last axis.")
)

Gelu = (
    _declare("Gelu").input("x: T[...]").output("y: T[...]").doc("`x * (1 + erf(x / sqrt(2))) / 2`.")
)


def _attention_shape(
    queries: of.Shape, keys: of.Shape, values: of.Shape, masks: list[of.Shape]
) -> of.Shape:
    scores = queries[:-2].broadcast(keys[:-2]) + of.Shape([queries[-2], keys[-1]])
    scores = scores.broadcast(*masks)
    if None not in (scores[-1], values[-2]) and scores[-1] != values[-2]:
        raise ValueError(f"cannot multiply scores of shape {scores} by values of shape {values}")
    return scores[:-2].broadcast(values[:-2]) + of.Shape([scores[-2], values[-1]])


Attention = (
    _declare("Attention")
    .input("queries: T[..., _, d]")
    .input("keys: T[..., d, _]")
    .input("values: T[..., _, _]")
    .input("masks: N * T")
    .output("y: T")
    .attr("N: int >= 0 <= 1")
    .attr("scale: float = 1")
    .attr("zeroes_nan: bool = false")
    .shape_fn(_attention_shape)
    .doc("""`softmax(queries @ keys * scale + mask) @ values`. The keys come transposed.

    With `zeroes_nan`, the softmax gives 0 for NaN, as it would for a row that is all masked.
    """)
)


Narrow = (
    of.register_op("Narrow", registry=registry)
    .attr("T: {half, bfloat16}")
    .input("x: float[...]")
    .output("y: T[...]")
    .doc("A Cast that no user asked for, and that a rewrite may therefore skip.")
)


def _check_program(*, N: int, constants: Sequence[float], program: Sequence[str]) -> None:
    for known, line in enumerate(program, N + len(constants)):
        op, operands = Instruction.parse(line)
        if op not in {1: UNARY, 2: BINARY}.get(len(operands), ()):
            raise ValueError(f"the line {line!r} is no op that a program may use")
        if not all(0 <= operand < known for operand in operands):
            raise ValueError(f"the line {line!r} may read only the values 0 to {known - 1}")


Elementwise = (
    _declare("Elementwise")
    .input("inputs: N * T[...]")
    .output("y: T[...]")
    .attr("N: int >= 1")
    .attr("program: list(string) >= 1")
    .attr("constants: list(float) = []")
    .check(_check_program)
    .doc("""Runs a program of `Instruction`s on each element, and gives the last line's result.

    With one input and the constant 1.5, `["Mul 0 1", "Relu 2"]` is `relu(x * 1.5)`.
    """)
)
