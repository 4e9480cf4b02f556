"""Images are worked on as NHWC. The Transpose back to NCHW moves on, until another undoes it."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import opforge as of
from opforge.optimiser import producer, rewrite
from opforge_ops import fused_arrays, size_formulas
from opforge_ops.library import ops
from opforge_ops.rewrites.operands import CONVOLUTIONS, call_on, given_attrs

_TO_NHWC, _TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]

_WINDOWED = *CONVOLUTIONS, ops.max_pool, ops.avg_pool
_POINTWISE = (
    *(ops.abs, ops.neg, ops.square, ops.sqrt, ops.rsqrt, ops.reciprocal, ops.exp, ops.log),
    *(ops.tanh, ops.erf, ops.sigmoid, ops.softplus, ops.relu, ops.relu6, ops.leaky_relu, ops.elu),
    *(ops.add, ops.add_v2, ops.sub, ops.mul, ops.real_div, ops.pow, ops.squared_difference),
    *(ops.maximum, ops.minimum, ops.greater, ops.less, ops.select_v2, ops.cast),
)

_rewrite = functools.partial(rewrite, stage="transposes", needs=(ops.transpose, *_WINDOWED))


def order_of(node: of.Node | None) -> list[int] | None:
    """A Transpose's axes, if it is sure to accept its input."""
    if node is None:
        return None
    x, perm = node.inputs
    if perm.constant is None or x.shape.rank is None:
        return None
    return [x.shape.axis(axis) for axis in perm.constant]


def _as_nhwc(value: of.Value) -> Any:
    """The images that a value was transposed from, if it was."""
    source = producer(value, ops.transpose, shared=True)
    return source.inputs[0] if source and order_of(source) == _TO_NCHW else None


def _permuted(items: Sequence[Any], order: Sequence[int]) -> list[Any]:
    return [items[axis] for axis in order]


@_rewrite(ops.transpose)
def cancel(node: of.Node) -> Any:
    x, outer = node.inputs[0], order_of(node)
    if outer is None:
        return None
    if outer == sorted(outer):
        return x
    source = producer(x, ops.transpose, shared=True)
    inner = order_of(source)
    return ops.transpose(source.inputs[0], _permuted(inner, outer)) if source and inner else None


@_rewrite(ops.reshape, fused_arrays.Regroup)
def reshape_in_same_order(node: of.Node) -> Any:
    """A Transpose that moves only axes of size 1 leaves the elements in their order."""
    source = producer(node.inputs[0], ops.transpose, shared=True)
    order = order_of(source)
    places = size_formulas.places(" ".join(node.attrs.get("sizes", ())))
    if source is None or order is None or any(order[i] != i for row, i in places if row == 0):
        return None
    x = source.inputs[0]
    long = [axis for axis in order if x.shape[axis] != 1]
    return call_on(node, [x, *node.inputs[1:]]) if long == sorted(long) else None


@_rewrite(*_WINDOWED)
def windows_on_nhwc(node: of.Node) -> Any:
    if node.attrs["data_format"] != "NCHW":
        return None
    attrs = given_attrs(node, data_format="NHWC")
    for name in ("ksize", "strides", "dilations", "explicit_paddings"):
        if attrs.get(name):
            attrs[name] = np.reshape(attrs[name], (4, -1))[_TO_NHWC].ravel().tolist()
    x, *others = node.inputs
    return ops.transpose(node.op(ops.transpose(x, _TO_NHWC), *others, **attrs), _TO_NCHW)


@_rewrite(ops.bias_add, ops.fused_batch_norm, ops.fused_batch_norm_v3)
def channels_on_nhwc(node: of.Node) -> Any:
    x = _as_nhwc(node.inputs[0])
    if x is None or node.attrs["data_format"] != "NCHW":
        return None
    y = node.op(x, *node.inputs[1:], **given_attrs(node, data_format="NHWC"))
    images, *moments = y if isinstance(y, tuple) else [y]
    return ops.transpose(images, _TO_NCHW), *moments


@_rewrite(*_POINTWISE)
def pointwise_on_nhwc(node: of.Node) -> Any:
    operands = list(map(_as_nhwc, node.inputs))
    if all(operand is None for operand in operands):
        return None
    for position, value in enumerate(node.inputs):
        if value.shape.rank == 0:
            operands[position] = value
        elif (array := value.constant) is not None and array.ndim <= 4:
            in_full = array.reshape((1,) * (4 - array.ndim) + array.shape)
            operands[position] = in_full.transpose(_TO_NHWC)
        elif operands[position] is None:
            return None
    return ops.transpose(node.op(*operands, **given_attrs(node)), _TO_NCHW)


@_rewrite(ops.mean, ops.sum, ops.max, ops.min)
def reduce_on_nhwc(node: of.Node) -> Any:
    x, listed = _as_nhwc(node.inputs[0]), node.inputs[1].constant
    if x is None or listed is None:
        return None
    axes, keep_dims = _permuted(_TO_NCHW, listed.ravel().tolist()), node.attrs["keep_dims"]
    left = [axis for axis in _TO_NCHW if keep_dims or axis not in axes]
    return ops.transpose(node.op(x, axes, keep_dims), [sorted(left).index(axis) for axis in left])


@_rewrite(ops.pad, ops.pad_v2, ops.mirror_pad)
def pad_on_nhwc(node: of.Node) -> Any:
    x, paddings = _as_nhwc(node.inputs[0]), node.inputs[1].constant
    if x is None or paddings is None:
        return None
    y = node.op(x, paddings[_TO_NHWC], *node.inputs[2:], **given_attrs(node))
    return ops.transpose(y, _TO_NCHW)


@_rewrite(ops.concat_v2)
def concat_on_nhwc(node: of.Node) -> Any:
    parts, axis = list(map(_as_nhwc, node.inputs[:-1])), node.inputs[-1].constant
    if axis is None or any(part is None for part in parts):
        return None
    return ops.transpose(ops.concat_v2(parts, _TO_NCHW[axis.item()]), _TO_NCHW)
