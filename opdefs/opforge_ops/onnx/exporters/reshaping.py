"""Ops that measure, rearrange, join and split tensors."""

from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops.library import ops
from opforge_ops.onnx.exporters.operands import cast, fixed, number, reshape, transposed, vector


@exporter(ops.shape)
def shape(onnx: Writer, x: of.Value, *, out_type: of.DType) -> Any:
    return cast(onnx, onnx.Shape(x), "int64", out_type)


@exporter(ops.shape_n)
def shape_n(onnx: Writer, values: list[of.Value], *, out_type: of.DType) -> Any:
    return [shape(onnx, x, out_type=out_type) for x in values]


@exporter(ops.broadcast_args)
def broadcast_args(onnx: Writer, s0: of.Value, s1: of.Value) -> Any:
    length, one = onnx.Max(onnx.Shape(s0), onnx.Shape(s1)), number(1, s0.dtype)
    a, b = (
        onnx.Concat(onnx.Expand(one, onnx.Sub(length, onnx.Shape(s))), s, axis=0) for s in (s0, s1)
    )
    return onnx.Where(onnx.Equal(a, one), b, a)


@exporter(ops.size)
def size(onnx: Writer, x: of.Value, *, out_type: of.DType) -> Any:
    return cast(onnx, onnx.Size(x), "int64", out_type)


@exporter(ops.rank)
def rank(onnx: Writer, x: of.Value) -> Any:
    return cast(onnx, onnx.Size(onnx.Shape(x)), "int64", "int32")


@exporter(ops.reshape)
def reshape_(onnx: Writer, x: of.Value, shape: of.Value, *, outputs: tuple[of.Value]) -> Any:
    result = outputs[0].shape
    return reshape(onnx, x, list(result) if result.is_known else vector(onnx, shape))


@exporter(ops.squeeze)
def squeeze(onnx: Writer, x: of.Value, *, squeeze_dims: tuple[int, ...]) -> Any:
    if not squeeze_dims:
        return onnx.Squeeze(x)
    axes = squeeze_dims if x.shape.rank is None else map(x.shape.axis, squeeze_dims)
    return onnx.Squeeze(x, sorted(set(axes)))


@exporter(ops.expand_dims)
def expand_dims(onnx: Writer, x: of.Value, axis: of.Value) -> Any:
    return onnx.Unsqueeze(x, vector(onnx, axis))


@exporter(ops.transpose)
def transpose(onnx: Writer, x: of.Value, perm: of.Value) -> Any:
    order = fixed("perm", perm)
    return transposed(onnx, x, [axis % len(order) for axis in order])


@exporter(ops.pack)
def pack(onnx: Writer, values: list[of.Value], *, axis: int) -> Any:
    parts = [
        onnx.Unsqueeze(x, [axis]) if x.constant is None else np.expand_dims(x.constant, axis)
        for x in values
    ]
    return onnx.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]


@exporter(ops.unpack)
def unpack(onnx: Writer, x: of.Value, *, num: int, axis: int) -> Any:
    parts = onnx.Split(x, [1] * num, axis=axis, outputs=num)
    return [onnx.Squeeze(part, [axis]) for part in parts]


@exporter(ops.concat_v2)
def concat(onnx: Writer, values: list[of.Value], axis: of.Value) -> Any:
    return onnx.Concat(*values, axis=np.asarray(fixed("axis", axis)).item())


@exporter(ops.split)
def split(onnx: Writer, axis: of.Value, x: of.Value, *, num_split: int) -> Any:
    along = fixed("split_dim", axis)
    whole = x.shape[along]
    if whole is None:
        return onnx.Split(x, axis=along, num_outputs=num_split, outputs=num_split)
    return onnx.Split(x, [whole // num_split] * num_split, axis=along, outputs=num_split)


@exporter(ops.split_v)
def split_v(
    onnx: Writer, x: of.Value, sizes: of.Value, axis: of.Value, *, outputs: tuple[of.Value, ...]
) -> Any:
    along = np.asarray(fixed("split_dim", axis)).item()
    lengths: Any = [part.shape[along] for part in outputs]
    if None in lengths:  # one may be -1, for the rest
        given = vector(onnx, sizes)
        whole = onnx.Gather(onnx.Shape(x), [along])
        rest = onnx.Sub(whole, onnx.ReduceSum(onnx.Max(given, 0)))
        lengths = onnx.Where(onnx.Less(given, 0), rest, given)
    return onnx.Split(x, lengths, axis=along, outputs=len(outputs))
