"""Quantised models. Products are of integers, and all scaling is plain arithmetic in float32."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

import opforge as of
from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.casting import saturated
from opforge_ops.onnx.importers.padding import padded
from opforge_ops.onnx.importers.sizes import (
    count_to,
    position,
    product,
    rank,
    reshaped,
    scalar,
    shaped,
    size,
    sizes,
    trailing,
)
from opforge_ops.onnx.importers.windows import Slide, slides_over
from opforge_ops.precision import cast

Numbers = Sequence[int] | None

_QUANTISED = {
    **{f"{u}int{n}".upper(): f"{u}int{n}" for u in ("", "u") for n in (2, 4, 8, 16)},
    **{f"FLOAT8{x.upper()}": f"float8_{x}" for x in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
    "FLOAT4E2M1": "float4_e2m1fn",
}
_FLOATS = {"FLOAT": "float32", "FLOAT16": "float16", "BFLOAT16": "bfloat16", "DOUBLE": "float64"}


@importer("QuantizeLinear")
def quantize_linear(
    x: Any,
    scale: Any,
    zero_point: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    """As in ONNX Runtime, 16-bit floats divide in float32."""
    usual = "uint8" if zero_point is None else zero_point.dtype
    dtype = _dtype("output_dtype", output_dtype, _QUANTISED, usual)
    if dtype.name not in _QUANTISED.values():
        raise NotImplementedError(f"quantising to {dtype}")
    if zero_point is not None and zero_point.dtype != dtype:
        raise ValueError(f"output_dtype is {dtype}, but the zero point is {zero_point.dtype}")
    scale, zero_point = (_spread(p, x, axis, block_size) for p in (scale, zero_point))
    working = _dtype("precision", precision, _FLOATS, "float32")
    scaled = cast(x, working) / cast(scale, working)
    if dtype.kind == "int":
        return _rounded(scaled, zero_point, dtype)
    scaled = cast(scaled, "float32") + (0 if zero_point is None else cast(zero_point, "float32"))
    return saturated(scaled, dtype) if saturate else cast(scaled, dtype)


@importer("DequantizeLinear")
def dequantize_linear(
    x: Any,
    scale: Any,
    zero_point: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    dtype = _dtype("output_dtype", output_dtype, _FLOATS, scale.dtype)
    scale, zero_point = (_spread(p, x, axis, block_size) for p in (scale, zero_point))
    if zero_point is not None and (zero_point.constant is None or zero_point.constant.any()):
        exact = "int32" if x.dtype == "int32" else "float32"
        x = cast(x, exact) - cast(zero_point, exact)
    return cast(cast(x, "float32") * cast(scale, "float32"), dtype)


@importer("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Any) -> Any:
    return ops.onnx.dynamic_quantize_linear(x)


@importer("MatMulInteger")
def mat_mul_integer(a: Any, b: Any, a_zero_point: Any = None, b_zero_point: Any = None) -> Any:
    if b.shape.rank == 1:
        column = ops.expand_dims(b, -1)
        return ops.squeeze(mat_mul_integer(a, column, a_zero_point, b_zero_point), [-1])
    if a.shape.rank == 1:
        row = ops.expand_dims(a, 0)
        return ops.squeeze(mat_mul_integer(row, b, a_zero_point, b_zero_point), [-2])
    return ops.onnx.mat_mul_integer(a, b, _for_rows(a_zero_point), b_zero_point)


@importer("QLinearMatMul")
def q_linear_mat_mul(
    a: Any,
    a_scale: Any,
    a_zero_point: Any,
    b: Any,
    b_scale: Any,
    b_zero_point: Any,
    scale: Any,
    zero_point: Any,
) -> Any:
    sums = mat_mul_integer(a, b, a_zero_point, b_zero_point)
    scales = _for_rows(a_scale), _single(b_scale), _for_rows(scale)
    if b.shape.rank == 1 and any(rank(each) for each in scales):
        raise NotImplementedError("a scale for each row, in a product with a vector,")
    return _requantised(sums, *scales, _for_rows(zero_point))


@importer("ConvInteger")
def conv_integer(
    x: Any,
    w: Any,
    x_zero_point: Any = None,
    w_zero_point: Any = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
    dilations: Numbers = None,
) -> Any:
    """For each group, a matrix whose rows are the windows is multiplied by one of weights."""
    shape = w.shape.merge([None, None, *kernel_shape] if kernel_shape else None)
    if not shape.is_known:
        raise NotImplementedError(f"a weight whose shape, {shape}, is not fully known")
    outputs, per_group, *taps = shape
    if group < 1 or outputs % group:
        raise ValueError(f"a weight of shape {shape} cannot be split into {group} groups")
    x = shaped(x, [None, group * per_group, *[None] * len(taps)])
    x_zero_point = x_zero_point if x_zero_point is None else scalar(x_zero_point)
    slides = slides_over(x, taps, auto_pad, pads, strides, dilations)
    windows = _windows(x, slides, x_zero_point)
    grid, depth = sizes(windows)[: len(taps) + 1], per_group * math.prod(taps)
    windows = reshaped(windows, [product(grid), math.prod(taps), group, per_group])
    rows = reshaped(ops.transpose(windows, [2, 0, 1, 3]), [group, product(grid), depth])
    w = ops.reshape(w, [group, outputs // group, per_group, math.prod(taps)])
    columns = ops.reshape(ops.transpose(w, [0, 3, 2, 1]), [group, depth, outputs // group])
    if (w_zero_point := _single(w_zero_point)) is not None and rank(w_zero_point):
        w_zero_point = ops.reshape(w_zero_point, [group, 1, outputs // group])
    sums = ops.onnx.mat_mul_integer(rows, columns, x_zero_point, w_zero_point)
    y = reshaped(ops.transpose(sums, [1, 0, 2]), [*grid, outputs])
    return ops.transpose(y, [0, len(grid), *range(1, len(grid))])


@importer("QLinearConv")
def q_linear_conv(
    x: Any,
    x_scale: Any,
    x_zero_point: Any,
    w: Any,
    w_scale: Any,
    w_zero_point: Any,
    scale: Any,
    zero_point: Any,
    bias: Any = None,
    **attrs: Any,
) -> Any:
    sums = conv_integer(x, w, x_zero_point, w_zero_point, **attrs)
    if bias is not None:
        sums += _spread(bias, sums, 1)
    scales = scalar(x_scale), _spread(w_scale, sums, 1), scalar(scale)
    return _requantised(sums, *scales, scalar(zero_point))


def _dtype(name: str, code: int, choices: dict[str, str], default: Any) -> of.DType:
    """The type that an attribute names by ONNX's number, where 0 leaves it to the default."""
    if not code:
        return of.as_dtype(default)
    if (spelling := onnx.TensorProto.DataType.Name(code)) not in choices:
        raise NotImplementedError(f"{name}={spelling}")
    return of.as_dtype(choices[spelling])


def _single(parameter: Any) -> Any:
    """A scale or zero point, as a scalar if it is one for the whole tensor."""
    return scalar(parameter) if parameter is not None and parameter.shape == [1] else parameter


def _for_rows(parameter: Any) -> Any:
    parameter = _single(parameter)
    return trailing(parameter, 1) if parameter is not None and rank(parameter) == 1 else parameter


def _spread(parameter: Any, x: Any, axis: int, block_size: int = 0) -> Any:
    """A scale or zero point that broadcasts to `x`: one for all, for each index, or each block."""
    if block_size < 0:
        raise ValueError(f"block_size is {block_size}, but cannot be negative")
    if (parameter := _single(parameter)) is None or rank(parameter) == 0:
        return parameter
    axis = position(axis, rank(x))
    length = size(x, axis)
    if not block_size:
        # Reshape refuses a wrong size in any run, where broadcasting might stretch `x`.
        along = [length, *[1] * (rank(x) - axis - 1)]
        return reshaped(shaped(parameter, [x.shape[axis]]), along)
    blocks = None if x.shape[axis] is None else -(-x.shape[axis] // block_size)
    parameter = shaped(parameter, x.shape.with_size(axis, blocks))
    return ops.gather_v2(parameter, count_to(length) // block_size, axis)


def _rounded(x: Any, zero_point: Any, dtype: of.DType) -> Any:
    """The nearest integers, shifted and saturated. NaN gives the least, as in ONNX Runtime."""
    if dtype.kind != "int" or dtype.name not in _QUANTISED.values():
        raise NotImplementedError(f"quantising to {dtype}")
    limits, x = dtype.limits, cast(ops.round(x), "float32")
    if zero_point is not None:
        x += cast(zero_point, "float32")
    inside = ops.minimum(ops.maximum(x, limits.min), limits.max)
    return cast(ops.select_v2(ops.is_nan(inside), limits.min, inside), dtype)


def _requantised(sums: Any, a_scale: Any, b_scale: Any, scale: Any, zero_point: Any) -> Any:
    factor = cast(a_scale, "float32") * cast(b_scale, "float32") / cast(scale, "float32")
    return _rounded(cast(sums, "float32") * factor, zero_point, zero_point.dtype)


def _windows(x: Any, slides: Sequence[Slide], padding: Any) -> Any:
    """With the axes: image, the window's place along each axis, a tap's along each, channel."""
    before, after = [s.before for s in slides], [s.after for s in slides]
    x = padded(x, [0, 0, *before], [0, 0, *after], padding)
    x = ops.transpose(x, [0, *range(2, rank(x)), 1])
    for axis, slide in reversed(list(enumerate(slides, 1))):
        starts = count_to((size(x, axis) - slide.span) // slide.stride + 1) * slide.stride
        x = ops.gather_v2(x, trailing(starts, 1) + np.arange(slide.taps) * slide.dilation, axis)
    last = rank(x) - 1
    return ops.transpose(x, [0, *range(1, last, 2), *range(2, last, 2), last])
