"""A convolution or matmul with constant weights takes in a bias, an addend and an activation."""

import functools
from typing import Any

import numpy as np

import opforge as of
from opforge.optimiser import producer, readers, rewrite
from opforge_ops import fused, fused_arrays
from opforge_ops.library import ops
from opforge_ops.quantised import QuantisedMatMul
from opforge_ops.rewrites.forms import find, form
from opforge_ops.rewrites.operands import (
    ADD,
    CONVOLUTIONS,
    LINEAR,
    MAT_MULS,
    SHIFTS,
    affine,
    are_alike,
    given_attrs,
    is_fusable,
    no_shift,
    number,
)

_rewrite = functools.partial(rewrite, stage="linear", needs=(*LINEAR, ops.onnx.mat_mul_integer))

_FUSED = fused.FusedConv2D, fused.FusedDepthwiseConv2D, fused.FusedMatMul, QuantisedMatMul
_SWISH = form(ops.mul, "x", form(ops.sigmoid, "x"))


@_rewrite(*CONVOLUTIONS)
def fuse_convolution(node: of.Node) -> Any:
    x, filter, y = node.inputs[0], node.inputs[1].constant, node.outputs[0]
    if filter is None or not is_fusable(x) or node.attrs["data_format"] != "NHWC":
        return None
    is_dense = node.op is ops.conv2d
    channels = filter.shape[3] * (1 if is_dense else filter.shape[2])
    attrs = {k: node.attrs[k] for k in ("strides", "padding", "explicit_paddings", "dilations")}
    pad = producer(x, ops.pad)
    paddings = pad.inputs[1].constant if pad and attrs["padding"] != "SAME" else None
    if pad and paddings is not None and not paddings[[0, 3]].any():
        total = paddings.ravel() + (attrs["explicit_paddings"] or 0)
        x, attrs = pad.inputs[0], attrs | {"padding": "EXPLICIT", "explicit_paddings": total}
    op = fused.FusedConv2D if is_dense else fused.FusedDepthwiseConv2D
    return op(x, [], filter=filter, bias=no_shift(channels, y.dtype), **attrs)


@_rewrite(*MAT_MULS)
def fuse_mat_mul(node: of.Node) -> Any:
    x, weights, attrs = node.inputs[0], node.inputs[1].constant, node.attrs
    # The fused op takes any rank, so it could not refuse a wrong one.
    if weights is None or weights.ndim != 2 or x.shape.rank is None or not is_fusable(x):
        return None
    if attrs.get("transpose_a") or attrs.get("adj_x"):
        return None
    weights = weights.T if attrs.get("transpose_b") or attrs.get("adj_y") else weights
    return fused.FusedMatMul(x, [], weights=weights, bias=no_shift(weights.shape[1], x.dtype))


@_rewrite(fused_arrays.Regroup)
def multiply_in_any_rank(node: of.Node) -> Any:
    """Exporters make a matrix of the rows for the product, and then regroup those of the result."""
    product = producer(node.inputs[0], fused.FusedMatMul)
    rows = producer(product.inputs[0], ops.reshape) if product else None
    if product is None or rows is None or product.attrs["N"]:
        return None
    (x, shape), (depth, columns) = rows.inputs, product.attrs["weights"].shape
    sizes = node.attrs["sizes"]
    is_flattened = shape.constant is not None and shape.constant.tolist() == [-1, depth]
    if not (is_flattened and depth and columns and x.shape.rank):
        return None
    if sizes[-1:] != (str(columns),) or "-1" in sizes:
        return None
    count = "1" + "".join(f" 0:{axis} Mul" for axis in range(x.shape.rank)) + f" {depth} FloorDiv"
    own = {"0:0": count, "0:1": str(columns)}
    leading = [" ".join(own.get(word, word) for word in size.split()) for size in sizes[:-1]]
    regrouped = fused_arrays.Regroup(x, node.inputs[1:], sizes=[*leading, str(depth)])
    return fused.FusedMatMul(regrouped, [], **given_attrs(product))


def _before_activation(value: of.Value, readers_taken: int = 1) -> of.Node | None:
    node = producer(value, *_FUSED, shared=True)
    is_free = node and node.attrs["activation"] == "None" and readers(value) == readers_taken
    return node if is_free else None


def _changed(node: of.Node, *addends: of.Value, **attrs: Any) -> Any:
    return node.op(node.inputs[0], [*node.inputs[1:], *addends], **given_attrs(node, **attrs))


@_rewrite(*SHIFTS)
def absorb_bias(node: of.Node) -> Any:
    found = affine(node)
    source = _before_activation(found.x) if found else None
    if found is None or source is None or source.attrs["bias"].shape != found.shift.shape:
        return None
    with np.errstate(all="ignore"):
        bias = source.attrs["bias"] + found.shift
    return _changed(source, bias=bias) if np.isfinite(bias).all() else None


@_rewrite(*ADD)
def absorb_addend(node: of.Node) -> Any:
    for y, addend in (node.inputs, node.inputs[::-1]):
        source = _before_activation(y)
        if source and source.attrs["N"] == 0 and are_alike(y, addend):
            return _changed(source, addend)
    return None


@_rewrite(ops.relu, ops.relu6, fused.Gelu)
def absorb_activation(node: of.Node) -> Any:
    source = _before_activation(node.inputs[0])
    return _changed(source, activation=node.op.name) if source else None


@_rewrite(ops.maximum)
def absorb_lower_limit(node: of.Node) -> Any:
    source = _before_activation(node.inputs[0])
    return _changed(source, activation="Relu") if source and number(node, 1) == 0 else None


@_rewrite(ops.minimum)
def absorb_upper_limit(node: of.Node) -> Any:
    source = producer(node.inputs[0], *_FUSED)
    is_relu6 = source and source.attrs["activation"] == "Relu" and number(node, 1) == 6
    return _changed(source, activation="Relu6") if source and is_relu6 else None


@_rewrite(ops.mul)
def absorb_swish(node: of.Node) -> Any:
    match = find(node, _SWISH)
    source = _before_activation(match.named["x"], readers_taken=2) if match else None
    return _changed(source, activation="Swish") if source else None
