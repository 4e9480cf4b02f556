"""Arithmetic on 8-bit integers, each of which stands for `(integer - zero_point) * scale`."""

from typing import Any

import opforge as of
from opforge_ops import fused
from opforge_ops.library import declare, ops

DynamicQuantizeLinear = (
    declare("Onnx>DynamicQuantizeLinear")
    .input("x: float[...]")
    .output("y: uint8[...]")
    .output("scale: float[]")
    .output("zero_point: uint8[]")
    .saves("x")
    .sample([[-1.0, 0.5], [2.0, 3.0]])
    .doc("""Rounds `x` to 256 evenly spaced levels, which span its values and include 0.

    `scale` is 1 if all of `x` is 0, and is NaN if any of it is.

    >>> y, scale, zero_point = of.ops.onnx.dynamic_quantize_linear([-10.0, 3.0, 500.0])
    >>> y.data.tolist(), float(scale), int(zero_point)
    ([0, 7, 255], 2.0, 5)
    """)
)


@DynamicQuantizeLinear.gradient
def _dynamic_quantize_gradient(ctx: of.GradientContext, dy: Any, dscale: Any, dzero: Any) -> Any:
    def share_of_peak(x: Any) -> Any:
        peak = ops.max(ops.reshape(x, [-1]), 0)
        is_peak = ops.cast(ops.logical_and(ops.equal(x, peak), ops.greater(x, 0)), "float32")
        return ops.real_div(is_peak, ops.maximum(ops.sum(ops.reshape(is_peak, [-1]), 0), 1))

    (x,) = ctx.inputs
    return ops.mul(ops.sub(share_of_peak(x), share_of_peak(ops.neg(x))), ops.real_div(dscale, 255))


def _product_shape(a: of.Shape, b: of.Shape, a_zero: Any, b_zero: Any) -> of.Shape:
    for name, zero, whole in ("a", a_zero, a.with_size(-1, 1)), ("b", b_zero, b.with_size(-2, 1)):
        if zero is not None and not whole.is_compatible_with(whole.broadcast(zero)):
            raise ValueError(f"{name}_zero_point has shape {zero}, but must broadcast to {whole}")
    return a[:-2].broadcast(b[:-2]) + of.Shape([a[-2], b[-1]])


MatMulInteger = (
    declare("Onnx>MatMulInteger")
    .attr("Ta: {int8, uint8}")
    .attr("Tb: {int8, uint8}")
    .input("a: Ta[..., rows, depth]")
    .input("b: Tb[..., depth, columns]")
    .input("a_zero_point: Ta?", doc="One for all of `a`, or one for each row.")
    .input("b_zero_point: Tb?", doc="One for all of `b`, or one for each column.")
    .output("product: int32[..., rows, columns]")
    .shape_fn(_product_shape)
    .not_differentiable()
    .saves()
    .sample([[1, 2, 3], [4, 5, 6]], [[1], [0], [2]])
    .sample([[[1, 2]], [[4, 5]]], [[1, 7], [0, 3]], 9, [1, 2])
    .doc("""`(a - a_zero_point) @ (b - b_zero_point)`, exactly. A sum beyond int32 wraps around.

    >>> of.ops.onnx.mat_mul_integer(np.uint8([[255, 0]]), np.int8([[-128], [1]]), np.uint8(5))
    array([[-32005]], dtype=int32)
    """)
)


def _quantised_mat_mul_shape(
    x: of.Shape, addends: list[of.Shape], *, weights: Any, scales: Any, bias: Any
) -> of.Shape:
    columns = of.Shape(weights.shape).merge([x[-1], None])[1:]
    return (x[:-1] + columns.merge(scales.shape).merge(bias.shape)).broadcast(*addends)


QuantisedMatMul = (
    of.register_op("QuantisedMatMul", registry=fused.registry)
    .attr("T: {float}")
    .input("x: T[..., _]")
    .input("addends: N * T")
    .output("y: T")
    .attr("N: int >= 0 <= 1")
    .attr("weights: tensor", doc="Integers from -255 to 255.")
    .attr("scales: tensor")
    .attr("bias: tensor")
    .attr("activation: {'None', 'Relu', 'Relu6', 'Gelu', 'Swish'} = 'None'")
    .shape_fn(_quantised_mat_mul_shape)
    .doc("""FusedMatMul on integers, after DynamicQuantizeLinear of `x`. Only in plans.

    It is `activation((y - zero_point) @ weights * (scale * scales) + bias + addend)`.
    """)
)
