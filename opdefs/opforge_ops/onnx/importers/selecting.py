"""Ops that pick elements by position."""

from typing import Any

from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import (
    LARGEST,
    coordinates,
    count_to,
    from_start,
    integers,
    is_packed,
    items,
    known,
    position,
    rank,
    shaped,
    size,
    sizes,
    spread,
    tuples_from_start,
    vector,
    with_last,
)
from opforge_ops.shape_rules import MAX_RANK, of_rank


def _is_shape(x: Any) -> bool:
    return is_packed(x) and x.dtype == "int64" and x.shape.size <= MAX_RANK


@importer("Gather")
def gather(x: Any, indices: Any, *, axis: int) -> Any:
    indices = from_start(indices, size(x, axis))
    picks = indices.constant
    if _is_shape(x) and picks is not None and picks.ndim <= 1 and picks.size <= MAX_RANK:
        own = dict(enumerate(items(x)))
        if all(pick in own for pick in picks.flat):
            return vector([own[pick] for pick in picks]) if picks.ndim else own[int(picks)]
    return ops.gather_v2(x, indices, axis)


@importer("GatherElements")
def gather_elements(x: Any, indices: Any, *, axis: int) -> Any:
    x = shaped(x, of_rank(indices.shape.rank))
    x, indices = with_last(x, axis), with_last(indices, axis)
    rows = ops.slice(x, integers([0] * rank(x)), vector([*sizes(indices)[:-1], -1]))
    picked = ops.gather_v2(rows, from_start(indices, size(x, -1)), -1, batch_dims=rank(x) - 1)
    return with_last(shaped(picked, indices.shape), axis)


@importer("GatherND")
def gather_nd(x: Any, indices: Any, *, batch_dims: int = 0) -> Any:
    tuples = tuples_from_start(indices, x, batch_dims)
    if batch_dims:
        x = shaped(x, indices.shape[:batch_dims] + [None] * (rank(x) - batch_dims))
        batch = ops.pack(coordinates(sizes(indices)[:-1])[:batch_dims], axis=-1)
        tuples = ops.concat_v2([batch, tuples], -1)
    return ops.gather_nd(x, tuples)


@importer("Compress")
def compress(x: Any, condition: Any, *, axis: int | None = None) -> Any:
    kept = ops.where(shaped(condition, [None]))[:, 0]
    return ops.gather_v2(ops.reshape(x, [-1]) if axis is None else x, kept, axis or 0)


@importer("ReverseSequence")
def reverse_sequence(x: Any, lengths: Any, *, batch_axis: int, time_axis: int) -> Any:
    return ops.reverse_sequence(x, lengths, time_axis, batch_axis)


@importer("NonZero")
def non_zero(x: Any) -> Any:
    return ops.transpose(ops.where(x), [1, 0])


@importer("Slice")
def slice_(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    axes = count_to(size(starts, 0)) if axes is None else integers(axes)
    if x.shape.rank is None and known(axes) is not None:
        return _slice_of_any_rank(x, starts, ends, known(axes), steps)
    count = rank(x)

    def per_axis(given: Any, default: int) -> list[Any]:
        others = [integers(default)] * count
        return others if given is None else spread(shaped(given, axes.shape), axes, others)

    starts, ends, steps = per_axis(starts, 0), per_axis(ends, LARGEST), per_axis(steps, 1)
    key = list(map(_part, [x] * count, range(count), starts, ends, steps))
    if _is_shape(x) and key != [slice(None)]:
        bounds = [known(bound) for bound in (key[0].start, key[0].stop, key[0].step)]
        if None not in bounds:
            return vector(items(x)[slice(*bounds)])
    return x[tuple(key)]


def _slice_of_any_rank(x: Any, starts: Any, ends: Any, axes: list[int], steps: Any) -> Any:
    """An axis at a time, since some may count from the start and others from the end."""
    given = starts, ends, [1] * len(axes) if steps is None else steps
    columns = [items(shaped(integers(bounds), [len(axes)])) for bounds in given]
    for axis, start, end, step in zip(axes, *columns, strict=True):
        part, whole = _part(x, axis, start, end, step), [slice(None)]
        position(axis, MAX_RANK)
        x = x[*whole * axis, part] if axis >= 0 else x[..., part, *whole * (-1 - axis)]
    return x


def _part(x: Any, axis: int, start: Any, end: Any, step: Any) -> slice:
    if (known(start), known(end), known(step)) == (0, LARGEST, 1):
        return slice(None)
    if (known(step) or -1) < 0 and (known(start) is None or known(start) < -1):
        # Going back from before the first element, ONNX takes that element and Python none.
        start = ops.maximum(start, -size(x, axis))
    return slice(start, end, step)
