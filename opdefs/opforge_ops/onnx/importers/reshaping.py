"""Ops that measure, rearrange, join and split tensors."""

from typing import Any

from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import (
    checked_axis,
    from_start,
    integers,
    is_packed,
    is_size_of,
    items,
    known,
    position,
    product,
    rank,
    reshaped,
    shaped,
    size,
    sizes,
    vector,
)
from opforge_ops.shape_rules import MAX_RANK


@importer("Shape")
def shape_(x: Any, *, start: int = 0, end: int | None = None) -> Any:
    if x.shape.rank is None:
        return ops.shape(x, "int64")[start:end]
    return vector(sizes(x)[start:end])


@importer("Size")
def size_(x: Any) -> Any:
    return ops.size(x, "int64") if x.shape.size is None else integers(x.shape.size)


@importer("Reshape")
def reshape(x: Any, shape: Any, *, allowzero: int = 0) -> Any:
    """Unless `allowzero` is set, 0 stands for the input's size."""
    if shape.shape.size is None or (x.shape.rank is None and shape.constant is None):
        if not allowzero:
            own = ops.concat_v2([ops.shape(x, "int64"), shape], 0)[: size(shape, 0)]
            shape = ops.select_v2(ops.equal(shape, 0), own, shape)
        return ops.reshape(x, shape)
    wanted = items(shape)
    for axis, item in enumerate(() if allowzero else wanted):
        if known(item) == 0:
            wanted[axis] = size(x, axis)
        elif known(item) is None and axis < rank(x) and not is_size_of(item, x, axis):
            wanted[axis] = ops.select_v2(ops.equal(item, 0), size(x, axis), item)
    return reshaped(x, wanted)


@importer("Flatten")
def flatten(x: Any, *, axis: int) -> Any:
    return as_matrix(x, axis, may_be_end=True)


def as_matrix(x: Any, axis: int, *, may_be_end: bool = False) -> Any:
    """With a row for each index of the axes before `axis`."""
    if x.shape.rank is None:
        shape, split = ops.shape(x, "int64"), checked_axis(x, axis, may_be_end=may_be_end)
        return reshaped(x, [ops.prod(shape[:split], 0), ops.prod(shape[split:], 0)])
    own = sizes(x)
    split = axis if may_be_end and axis == len(own) else position(axis, len(own))
    return reshaped(x, [product(own[:split]), product(own[split:])])


@importer("Squeeze")
def squeeze(x: Any, axes: Any = ()) -> Any:
    axes = integers(axes)
    if is_packed(x) and x.shape == [1] and known(axes) in ([], [0], [-1]):
        return items(x)[0]
    if known(axes) is not None:
        return ops.squeeze(x, axes.constant.ravel())
    axes, shape = ops.reshape(axes, [-1]), ops.shape(x, "int64")
    # A list that proves empty stands for every axis of size 1.
    is_listed = _marks(axes, _rank(x)) | (ops.equal(size(axes, 0), 0) & ops.equal(shape, 1))
    squeezed = ops.reshape(x, ops.gather_v2(shape, ops.where(~is_listed)[:, 0], 0))
    if x.shape.rank is None or not axes.shape.size:
        return squeezed
    return shaped(squeezed, [None] * (rank(x) - len(items(axes))))


@importer("Unsqueeze")
def unsqueeze(x: Any, axes: Any) -> Any:
    axes = ops.reshape(integers(axes), [-1])
    listed: list[Any] = [None] if axes.shape.size is None else [known(axis) for axis in items(axes)]
    if x.shape.rank == 0 and listed in ([0], [-1]):
        return ops.pack([x])
    if None not in listed and x.shape.rank is not None:
        listed = [position(axis, rank(x) + len(listed)) for axis in listed]
    if None not in listed and len({axis < 0 for axis in listed}) < 2:
        if len(set(listed)) < len(listed):
            raise ValueError(f"the axes {sorted(listed)} must differ")
        for axis in sorted(listed, key=abs):
            x = ops.expand_dims(x, axis)
        return x
    is_new = _marks(axes, _rank(x) + size(axes, 0))
    old_axes = ops.cumsum(ops.cast(~is_new, "int64"), 0, exclusive=True)
    old_sizes = ops.gather_v2(ops.concat_v2([shape_(x), integers([1])], 0), old_axes, 0)
    return ops.reshape(x, ops.select_v2(is_new, 1, old_sizes))


def _rank(x: Any) -> Any:
    return integers(ops.rank(x) if x.shape.rank is None else x.shape.rank)


def _marks(axes: Any, count: Any) -> Any:
    """For each of `count` axes, whether it is listed."""
    places = from_start(axes, count)[:, None]
    return ops.scatter_nd(places, ops.ones_like(axes), vector([count])) > 0


@importer("Transpose")
def transpose(x: Any, *, perm: list[int] | None = None) -> Any:
    return ops.transpose(x, ops.range(_rank(x) - 1, -1, -1) if perm is None else integers(perm))


@importer("Concat")
def concat(*parts: Any, axis: int) -> Any:
    if len(parts) == 1:
        return parts[0]
    joined = ops.concat_v2(parts, integers(axis))
    is_shape = joined.dtype == "int64" and joined.shape.rank == 1 and joined.constant is None
    has_items = all(is_packed(x) or x.constant is not None or x.shape == [1] for x in parts)
    if is_shape and has_items and 0 < (joined.shape.size or 0) <= MAX_RANK:
        return vector([item for part in parts for item in items(part)])
    return joined


@importer("Split")
def split_(
    x: Any, split: Any = None, *, axis: int, num_outputs: int | None = None, output_count: int
) -> Any:
    if num_outputs not in (None, output_count):
        raise ValueError(f"num_outputs is {num_outputs}, but it has {output_count} outputs")
    if split is not None:
        return ops.split_v(x, integers(split), axis, output_count)
    if num_outputs is None:
        return ops.split(axis, x, output_count)
    whole = size(x, axis)
    chunk = (whole + (output_count - 1)) // output_count  # the last one may be shorter
    lengths = [chunk] * (output_count - 1) + [whole - chunk * (output_count - 1)]
    return ops.split_v(x, vector(lengths), axis, output_count)


@importer("DepthToSpace")
def depth_to_space(x: Any, *, blocksize: int, mode: str) -> Any:
    n, c, h, w = sizes(shaped(x, [None] * 4))
    block, depth = [blocksize] * 2, c // blocksize // blocksize
    if _blocks_come_first(mode):
        moved = ops.transpose(reshaped(x, [n, *block, depth, h, w]), [0, 3, 4, 1, 5, 2])
    else:
        moved = ops.transpose(reshaped(x, [n, depth, *block, h, w]), [0, 1, 4, 2, 5, 3])
    return reshaped(moved, [n, depth, h * blocksize, w * blocksize])


@importer("SpaceToDepth")
def space_to_depth(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    n, c, h, w = sizes(shaped(x, [None] * 4))
    blocks = reshaped(x, [n, c, h // blocksize, blocksize, w // blocksize, blocksize])
    order = [0, 3, 5, 1, 2, 4] if _blocks_come_first(mode) else [0, 1, 3, 5, 2, 4]
    depth = c * blocksize * blocksize
    return reshaped(ops.transpose(blocks, order), [n, depth, h // blocksize, w // blocksize])


def _blocks_come_first(mode: str) -> bool:
    if mode not in ("DCR", "CRD"):
        raise NotImplementedError(f"mode={mode!r}")
    return mode == "DCR"
