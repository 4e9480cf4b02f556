"""Ops that pick elements by position, or put them back."""

from typing import Any

from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import (
    LARGEST,
    count_to,
    integers,
    is_packed,
    items,
    known,
    product,
    rank,
    reshaped,
    shaped,
    size,
    sizes,
    spread,
    vector,
    with_last,
)
from opforge_ops.shape_rules import MAX_RANK


def _from_start(indices: Any, limit: Any) -> Any:
    indices = integers(indices)
    if indices.constant is not None and (indices.constant >= 0).all():
        return indices
    return ops.select_v2(indices < 0, indices + limit, indices)


def _is_shape(x: Any) -> bool:
    return is_packed(x) and x.dtype == "int64" and x.shape.size <= MAX_RANK


@importer("Gather")
def gather(x: Any, indices: Any, *, axis: int) -> Any:
    indices = _from_start(indices, size(x, axis))
    picks = indices.constant
    if _is_shape(x) and picks is not None and picks.ndim <= 1 and picks.size <= MAX_RANK:
        own = dict(enumerate(items(x)))
        if all(pick in own for pick in picks.flat):
            return vector([own[pick] for pick in picks]) if picks.ndim else own[int(picks)]
    return ops.gather_v2(x, indices, axis)


@importer("GatherElements")
def gather_elements(x: Any, indices: Any, *, axis: int) -> Any:
    x, indices = with_last(x, axis), with_last(indices, axis)
    rows = ops.slice(x, integers([0] * rank(x)), vector([*sizes(indices)[:-1], -1]))
    picked = ops.gather_v2(rows, _from_start(indices, size(x, -1)), -1, batch_dims=rank(x) - 1)
    return with_last(shaped(picked, indices.shape), axis)


@importer("GatherND")
def gather_nd(x: Any, indices: Any, *, batch_dims: int = 0) -> Any:
    rows, offsets = _as_rows(x, indices, batch_dims)
    return ops.gather_v2(rows, offsets, batch_dims, batch_dims=batch_dims)


@importer("ScatterND")
def scatter_nd(x: Any, indices: Any, updates: Any, *, reduction: str = "none") -> Any:
    rows, offsets = _as_rows(x, indices, 0)
    count = size(rows, 0)
    offsets = ops.select_v2(offsets < 0, count, offsets)  # to be refused, not dropped
    if reduction == "add":
        return reshaped(rows + ops.unsorted_segment_sum(updates, offsets, count), sizes(x))
    if reduction != "none":
        raise NotImplementedError(f"reduction={reduction!r}")
    # Each row is taken from behind the old rows if an update names it.
    offsets = ops.reshape(offsets, [-1])
    new_rows = reshaped(updates, [size(offsets, 0), *sizes(rows)[1:]])
    last = _last_mentions(offsets, count)
    sources = ops.select_v2(last < 0, count_to(count), last + count)
    return reshaped(ops.gather_v2(ops.concat_v2([rows, new_rows], 0), sources, 0), sizes(x))


def _last_mentions(offsets: Any, count: Any) -> Any:
    """For each of `count` rows, the last position in `offsets` that names it, or -1.

    ONNX forbids naming a row twice, but PyTorch exports that, and runtimes let the last one win.
    """
    # A stable sort of the reversed list starts each run of equal offsets with the last of them.
    length, no_row = size(offsets, 0), integers([-1])
    backwards = ops.concat_v2([ops.reverse_v2(offsets, [0]), no_row], 0)
    ordered, places = ops.top_k_v2(backwards, length + 1, index_type="int64")
    is_repeat = ops.equal(ordered, ops.concat_v2([no_row, ordered[:-1]], 0))
    rows = ops.select_v2(is_repeat, -1, ordered)
    return ops.unsorted_segment_sum(length - places, rows, count) - 1


def _as_rows(x: Any, indices: Any, batch_dims: int) -> tuple[Any, Any]:
    """`x` with the indexed axes made one, and where in it each tuple points, or -1 if outside."""
    depth, own = indices.shape[-1], sizes(x)
    if depth is None:
        raise NotImplementedError("an index tuple of unknown length")
    if not 0 <= batch_dims < batch_dims + depth <= len(own):
        raise ValueError(f"{depth} indices after {batch_dims} batch axes do not fit {x.shape}")
    indexed = own[batch_dims : batch_dims + depth]
    tuples = _from_start(indices, vector(indexed))
    is_inside = ops.all((tuples >= 0) & (tuples < vector(indexed)), -1)
    offsets = ops.sum(tuples * vector([product(indexed[i + 1 :]) for i in range(depth)]), -1)
    rows = reshaped(x, [*own[:batch_dims], product(indexed), *own[batch_dims + depth :]])
    return rows, ops.select_v2(is_inside, offsets, -1)


@importer("NonZero")
def non_zero(x: Any) -> Any:
    return ops.transpose(ops.where(x), [1, 0])


@importer("Slice")
def slice_(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    count, length = rank(x), starts.shape if axes is None else axes.shape
    axes = range(len(items(starts))) if axes is None else axes

    def per_axis(given: Any, default: int) -> list[Any]:
        others = [integers(default)] * count
        return (
            others
            if given is None
            else spread(items(shaped(integers(given), length)), axes, others)
        )

    starts, ends, steps = per_axis(starts, 0), per_axis(ends, LARGEST), per_axis(steps, 1)
    key = list(map(_part, [x] * count, range(count), starts, ends, steps))
    if _is_shape(x) and key != [slice(None)]:
        bounds = [known(bound) for bound in (key[0].start, key[0].stop, key[0].step)]
        if None not in bounds:
            return vector(items(x)[slice(*bounds)])
    return x[tuple(key)]


def _part(x: Any, axis: int, start: Any, end: Any, step: Any) -> slice:
    if (known(start), known(end), known(step)) == (0, LARGEST, 1):
        return slice(None)
    if (known(step) or -1) < 0 and (known(start) is None or known(start) < -1):
        # Going back from before the first element, ONNX takes that element and Python none.
        start = ops.maximum(start, -size(x, axis))
    return slice(start, end, step)
