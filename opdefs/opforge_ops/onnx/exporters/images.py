"""Resizing, and moving blocks of space into the channels or the batch."""

from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops.library import ops
from opforge_ops.onnx.exporters.filling import pads
from opforge_ops.onnx.exporters.operands import (
    cast,
    fixed,
    from_nchw,
    int64,
    rank,
    reshape,
    size,
    to_nchw,
    vector,
)


@exporter(ops.resize_bilinear)
def resize_bilinear(
    onnx: Writer, x: of.Value, new: of.Value, *, align_corners: bool, half_pixel_centers: bool
) -> Any:
    images = cast(onnx, to_nchw(onnx, x), x.dtype, "float32")
    mode = (
        "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    )
    sizes = onnx.Concat(onnx.Shape(images, end=2), vector(onnx, new), axis=0)
    y = onnx.Resize(images, None, None, sizes, mode="linear", coordinate_transformation_mode=mode)
    return from_nchw(onnx, y)


@exporter(ops.resize_nearest_neighbor)
def resize_nearest(
    onnx: Writer, x: of.Value, new: of.Value, *, align_corners: bool, half_pixel_centers: bool
) -> Any:
    """With gathers, since Resize rounds its positions otherwise, and so picks other pixels."""
    y, sizes = x, vector(onnx, new)
    for axis in (1, 2):
        old, count = size(onnx, x, axis), onnx.Gather(sizes, axis - 1)
        steps = cast(onnx, onnx.Range(0, count, 1), "int64", "float32")
        last = onnx.Sub(old, 1)
        extents = (last, onnx.Max(onnx.Sub(count, 1), 1)) if align_corners else (old, count)
        scale = onnx.Div(*(cast(onnx, extent, "int64", "float32") for extent in extents))
        places = onnx.Mul(onnx.Add(steps, np.float32(0.5)) if half_pixel_centers else steps, scale)
        if align_corners:
            places = onnx.Add(cast(onnx, places, "float32", "float64"), np.float64(0.5))
        y = onnx.Gather(y, onnx.Min(onnx.Cast(places, to=of.as_dtype("int64")), last), axis=axis)
    return y


@exporter(ops.depth_to_space)
def depth_to_space(onnx: Writer, x: of.Value, *, block_size: int, data_format: str) -> Any:
    images = to_nchw(onnx, x, data_format)
    if x.dtype.kind == "float":
        return from_nchw(onnx, onnx.DepthToSpace(images, blocksize=block_size), data_format)
    n, c, h, w = _sizes(onnx, images)
    block, depth = [block_size], onnx.Div(c, block_size**2)
    y = reshape(onnx, images, onnx.Concat(n, block, block, depth, h, w, axis=0))
    shape = onnx.Concat(n, depth, onnx.Mul(h, block), onnx.Mul(w, block), axis=0)
    y = reshape(onnx, onnx.Transpose(y, perm=[0, 3, 4, 1, 5, 2]), shape)
    return from_nchw(onnx, y, data_format)


@exporter(ops.space_to_depth)
def space_to_depth(onnx: Writer, x: of.Value, *, block_size: int, data_format: str) -> Any:
    images = to_nchw(onnx, x, data_format)
    if x.dtype.kind == "float":
        return from_nchw(onnx, onnx.SpaceToDepth(images, blocksize=block_size), data_format)
    n, c, h, w = _sizes(onnx, images)
    block, rows, columns = [block_size], onnx.Div(h, block_size), onnx.Div(w, block_size)
    y = reshape(onnx, images, onnx.Concat(n, c, rows, block, columns, block, axis=0))
    shape = onnx.Concat(n, onnx.Mul(c, block_size**2), rows, columns, axis=0)
    y = reshape(onnx, onnx.Transpose(y, perm=[0, 3, 5, 1, 2, 4]), shape)
    return from_nchw(onnx, y, data_format)


def _sizes(onnx: Writer, images: Any) -> list[Any]:
    """For moving blocks with reshapes, since ONNX Runtime's own kernels lack most integers."""
    return [onnx.Shape(images, start=axis, end=axis + 1) for axis in range(4)]


@exporter(ops.space_to_batch_nd)
def space_to_batch(onnx: Writer, x: of.Value, block_shape: of.Value, paddings: of.Value) -> Any:
    blocks = fixed("block_shape", block_shape)
    if not blocks:
        return x
    count = len(blocks)
    y = onnx.Pad(x, pads(onnx, paddings), None, range(1, count + 1))
    batch, space, rest = _parts(onnx, y, count)
    space = onnx.Div(space, blocks)
    pairs = [part for i, n in enumerate(blocks) for part in (onnx.Gather(space, [i]), [n])]
    y = reshape(onnx, y, onnx.Concat(batch, *pairs, rest, axis=0))
    end = 2 * count + 1
    order = [*range(2, end, 2), 0, *range(1, end, 2), *range(end, rank(x) + count)]
    shape = onnx.Concat(onnx.Mul(batch, int(np.prod(blocks))), space, rest, axis=0)
    return reshape(onnx, onnx.Transpose(y, perm=order), shape)


@exporter(ops.batch_to_space_nd)
def batch_to_space(onnx: Writer, x: of.Value, block_shape: of.Value, crops: of.Value) -> Any:
    blocks = fixed("block_shape", block_shape)
    if not blocks:
        return x
    count = len(blocks)
    batch, space, rest = _parts(onnx, x, count)
    batch = onnx.Div(batch, int(np.prod(blocks)))
    y = reshape(onnx, x, onnx.Concat(blocks, batch, space, rest, axis=0))
    pairs = [axis for i in range(count) for axis in (count + 1 + i, i)]
    y = onnx.Transpose(y, perm=[count, *pairs, *range(2 * count + 1, rank(x) + count)])
    space = onnx.Mul(space, blocks)
    y = reshape(onnx, y, onnx.Concat(batch, space, rest, axis=0))
    before, after = (onnx.Gather(int64(onnx, crops), side, axis=1) for side in (0, 1))
    return onnx.Slice(y, before, onnx.Sub(space, after), range(1, count + 1))


def _parts(onnx: Writer, x: Any, count: int) -> list[Any]:
    """The sizes of the batch, of the `count` axes of space and of the rest."""
    bounds = (0, 1), (1, count + 1), (count + 1, None)
    return [onnx.Shape(x, start=start, end=end) for start, end in bounds]
