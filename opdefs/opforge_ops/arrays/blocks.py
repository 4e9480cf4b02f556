"""Ops that move blocks of space into the channels or the batch, and back."""

from typing import Any

import opforge as of
from opforge_ops.library import declare, ops
from opforge_ops.shape_rules import Constant, exact_quotient, not_negative, of_rank, product
from opforge_ops.sizes import shaped_like


def _depth_to_space_shape(input: of.Shape, *, block_size: int, data_format: str) -> of.Shape:
    size = dict(zip(data_format, input.with_rank(4), strict=True))
    size["C"] = exact_quotient("the number of channels", size["C"], block_size**2)
    size["H"], size["W"] = product(size["H"], block_size), product(size["W"], block_size)
    return of.Shape(size.values())


def _space_to_depth_shape(input: of.Shape, *, block_size: int, data_format: str) -> of.Shape:
    size = dict(zip(data_format, input.with_rank(4), strict=True))
    size["C"] = product(size["C"], block_size**2)
    size["H"] = exact_quotient("the height", size["H"], block_size)
    size["W"] = exact_quotient("the width", size["W"], block_size)
    return of.Shape(size.values())


def _depth_op(name: str) -> of.Op:
    return (
        declare(name)
        .attr("T: type")
        .attr("block_size: int >= 2")
        .attr("data_format: {'NHWC', 'NCHW'} = 'NHWC'")
        .input("input: T[n, _, _, _]")
        .output("output: T[n, _, _, _]")
        .saves()
        .linear("input")
    )


DepthToSpace = (
    _depth_op("DepthToSpace")
    .shape_fn(_depth_to_space_shape)
    .sample([[[[1, 2, 3, 4], [5, 6, 7, 8]]]], block_size=2)
    .sample([[[[1, 2]], [[3, 4]], [[5, 6]], [[7, 8]]]], block_size=2, data_format="NCHW")
    .sample([[[[]]]], block_size=2)
    .doc("""Unfolds the channels of each pixel into a square block of pixels, row by row.

    >>> of.ops.depth_to_space([[[[1, 2, 3, 4]]]], block_size=2).tolist()
    [[[[1], [2]], [[3], [4]]]]
    """)
)

SpaceToDepth = (
    _depth_op("SpaceToDepth")
    .shape_fn(_space_to_depth_shape)
    .sample([[[[1, 2], [3, 4]], [[5, 6], [7, 8]]]], block_size=2)
    .sample([[[[1, 2], [3, 4]], [[5, 6], [7, 8]]]], block_size=2, data_format="NCHW")
    .sample([[[[], []], [[], []]]], block_size=2)
    .doc("""Folds each square block of pixels into the channels of one. It undoes DepthToSpace.

    >>> of.ops.space_to_depth([[[[1], [2]], [[3], [4]]]], block_size=2)
    Tensor([[[[1, 2, 3, 4]]]], dtype=int32)
    """)
)


@DepthToSpace.gradient
def _depth_to_space_gradient(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.space_to_depth(dy, ctx.attrs["block_size"], ctx.attrs["data_format"])


@SpaceToDepth.gradient
def _space_to_depth_gradient(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.depth_to_space(dy, ctx.attrs["block_size"], ctx.attrs["data_format"])


def _blocks(input: of.Shape, count: int, block_shape: Constant) -> list[int | None]:
    """The block size of each of the `count` spatial axes."""
    if input.rank is not None and input.rank <= count:
        raise ValueError(f"shape {input} has too few axes for a batch and {count} spatial axes")
    if block_shape is None:
        return list(of_rank(count))
    if (block_shape < 1).any():
        raise ValueError(f"block_shape is {block_shape.tolist()}, but each size must be >= 1")
    return list(block_shape.tolist())


def _borders(name: str, count: int, value: Constant) -> list[int | None]:
    """What is padded or cropped along each spatial axis, at both ends together."""
    return list(of_rank(count) if value is None else map(sum, not_negative(name, value)))


def _space_to_batch_shape(
    input: of.Shape,
    block_shape: of.Shape,
    paddings: of.Shape,
    *,
    block_shape_value: Constant,
    paddings_value: Constant,
) -> of.Shape:
    count = block_shape.merge(paddings[:1])[0]
    if count is None:
        return of_rank(input.rank)
    blocks = _blocks(input, count, block_shape_value)
    borders = _borders("paddings", count, paddings_value)
    result = [product(input[0], *blocks)]
    for axis, (block, border) in enumerate(zip(blocks, borders, strict=True), start=1):
        size = input[axis]
        if size is None or block is None or border is None:
            result.append(None)
        else:
            result.append(exact_quotient(f"the padded size of axis {axis}", size + border, block))
    return result + input[count + 1 :]


def _batch_to_space_shape(
    input: of.Shape,
    block_shape: of.Shape,
    crops: of.Shape,
    *,
    block_shape_value: Constant,
    crops_value: Constant,
) -> of.Shape:
    count = block_shape.merge(crops[:1])[0]
    if count is None:
        return of_rank(input.rank)
    blocks = _blocks(input, count, block_shape_value)
    borders = _borders("crops", count, crops_value)
    parts = product(*blocks)
    result = [None if parts is None else exact_quotient("the batch size", input[0], parts)]
    for axis, (block, border) in enumerate(zip(blocks, borders, strict=True), start=1):
        size = product(input[axis], block)
        if size is None or border is None:
            result.append(None)
        elif border > size:
            raise ValueError(f"crops take {border} from axis {axis}, which would have size {size}")
        else:
            result.append(size - border)
    return result + input[count + 1 :]


SpaceToBatchND = (
    declare("SpaceToBatchND")
    .attr("T: type")
    .attr("Tblock_shape: {int32, int64} = int32")
    .attr("Tpaddings: {int32, int64} = int32")
    .input("input: T")
    .input("block_shape: Tblock_shape[m]")
    .input("paddings: Tpaddings[m, 2]")
    .output("output: T")
    .shape_fn(_space_to_batch_shape)
    .saves("block_shape", "paddings")
    .linear("input")
    .sample([[[1, 2, 3], [4, 5, 6]]], [2, 2], [[0, 0], [1, 0]])
    .sample([[], []], [2], [[0, 0]])
    .doc("""Deals the positions within each block of space out to separate items of the batch.

    The spatial axes are the `m` that follow the batch axis, and are padded with zeros first.
    A convolution between this op and BatchToSpaceND is a dilated one.

    >>> of.ops.space_to_batch_nd([[1, 2, 3]], [2], [[0, 1]]).tolist()
    [[1, 3], [2, 0]]
    """)
)

BatchToSpaceND = (
    declare("BatchToSpaceND")
    .attr("T: type")
    .attr("Tblock_shape: {int32, int64} = int32")
    .attr("Tcrops: {int32, int64} = int32")
    .input("input: T")
    .input("block_shape: Tblock_shape[m]")
    .input("crops: Tcrops[m, 2]")
    .output("output: T")
    .shape_fn(_batch_to_space_shape)
    .saves("block_shape", "crops")
    .linear("input")
    .sample([[[1, 2]], [[3, 4]], [[5, 6]], [[7, 8]]], [2, 2], [[0, 0], [1, 0]])
    .sample([[], []], [2], [[0, 0]])
    .doc("""Interleaves items of the batch into blocks of space, and crops. Undoes SpaceToBatchND.

    >>> of.ops.batch_to_space_nd([[1, 3], [2, 0]], [2], [[0, 1]])
    Tensor([[1, 2, 3]], dtype=int32)
    """)
)


@SpaceToBatchND.gradient
def _space_to_batch_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None, None]:
    x, block_shape, paddings = ctx.inputs
    return shaped_like(ops.batch_to_space_nd(dy, block_shape, paddings), x), None, None


@BatchToSpaceND.gradient
def _batch_to_space_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None, None]:
    x, block_shape, crops = ctx.inputs
    return shaped_like(ops.space_to_batch_nd(dy, block_shape, crops), x), None, None
