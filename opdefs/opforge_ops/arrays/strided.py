"""StridedSlice, which is NumPy's basic indexing, and its translation to and from a Python key."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

import opforge as of
from opforge_ops.library import declare, ops
from opforge_ops.shape_rules import Constant, not_negative, of_rank
from opforge_ops.sizes import shaped_like

MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")

_LARGEST_INDEX = 2**63 - 1


def index_key(
    begin: Iterable[int], end: Iterable[int], strides: Iterable[int], masks: Mapping[str, Any]
) -> tuple[Any, ...]:
    """The key that NumPy takes for this slice. It has one ellipsis, so it gives an array."""
    open_starts, open_stops, ellipsis, new_axes, shrunk = (masks[name] for name in MASKS)
    if ellipsis & (ellipsis - 1):
        raise ValueError("an index can have only one ellipsis")
    key: list[Any] = []
    for position, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        bit = 1 << position
        if ellipsis & bit:
            key.append(...)
        elif new_axes & bit:
            key.append(None)
        elif step == 0:
            raise ValueError(f"strides[{position}] must not be 0")
        elif not shrunk & bit:
            first, last = None if open_starts & bit else start, None if open_stops & bit else stop
            key.append(slice(first, last, step))
        elif step < 0:
            raise ValueError(f"strides[{position}] is {step}, but a single index needs 1")
        else:
            key.append(start)
    return tuple(key) if ... in key else (*key, ...)


def sliced_size(size: int | None, part: slice) -> int | None:
    if part.start is None and part.stop is None and abs(part.step) == 1:
        return size  # as it is, since it may be a symbol or have a name
    if size is None or part.step != 1:
        return None if size is None else len(range(size)[part])
    # Spelled out, so that a Session can follow the arithmetic for sizes that keep changing.
    return max(_clipped(part.stop, size, size) - _clipped(part.start, size, 0), 0)


def _clipped(bound: int | None, size: int, default: int) -> int:
    if bound is None:
        return default
    return max(bound + size, 0) if bound < 0 else min(bound, size)


def _sliced_shape(
    input: of.Shape,
    begin: of.Shape,
    end: of.Shape,
    strides: of.Shape,
    *,
    begin_value: Constant,
    end_value: Constant,
    strides_value: Constant,
    **masks: Any,
) -> of.Shape:
    count = begin.merge(end).merge(strides)[0]
    if count is None:
        return of.Shape(None)
    ones = [1] * len(of_rank(count))  # stand-ins, from which no size is taken
    vectors = begin_value, end_value, strides_value
    starts, stops, steps = (ones if value is None else value.tolist() for value in vectors)
    key = index_key(starts, stops, steps, masks)
    if input.rank is None:
        return input
    indexed = sum(part is not None and part is not ... for part in key)
    if indexed > input.rank:
        raise ValueError(f"shape {input} has too few axes for {indexed} indices")
    remaining = iter(input)
    result: list[int | None] = []
    for part in key:
        if part is None:
            result.append(1)
        elif part is ...:
            result += [next(remaining) for _ in range(input.rank - indexed)]
        elif isinstance(part, slice):
            size = next(remaining)
            needed = (part.start, begin_value), (part.stop, end_value), (part.step, strides_value)
            is_known = all(bound is None or value is not None for bound, value in needed)
            result.append(sliced_size(size, part) if is_known else None)
        else:
            size = next(remaining)
            if size is not None and begin_value is not None and not -size <= part < size:
                raise ValueError(f"index {part} is out of range for an axis of size {size}")
    return of.Shape(result)


def _with_masks(op: of.Op) -> of.Op:
    for name in MASKS:
        op.attr(f"{name}: int = 0")
    return op


StridedSlice = (
    _with_masks(declare("StridedSlice").attr("T: type").attr("Index: {int16, int32, int64}"))
    .input("input: T")
    .input("begin: Index[n]")
    .input("end: Index[n]")
    .input("strides: Index[n]")
    .output("output: T")
    .shape_fn(_sliced_shape)
    .saves("begin", "end", "strides")
    .linear("input")
    .sample([[1, 2, 3], [4, 5, 6]], [-1, 0], [0, 0], [1, -2], begin_mask=2, end_mask=2)
    .sample([[1, 2], [3, 4]], [0, 1], [0, 2], [1, 1], new_axis_mask=1, shrink_axis_mask=2)
    .sample([[1, 2], [3, 4]], [0, 1], [0, 9], [1, 1], ellipsis_mask=1)
    .doc("""NumPy's basic indexing: part `i` of the key is `begin[i]:end[i]:strides[i]`.

    Bit `i` of a mask changes that part. In order of precedence, `ellipsis_mask` makes it `...`,
    `new_axis_mask` None, and `shrink_axis_mask` the single index `begin[i]`; `begin_mask` and
    `end_mask` leave that end of the slice open. Indexing a graph value calls this op.

    >>> of.ops.strided_slice([1, 2, 3, 4, 5], [-1], [0], [-2], end_mask=1)
    Tensor([5, 3, 1], dtype=int32)
    """)
)


@StridedSlice.gradient
def _strided_slice_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None, None, None]:
    x, *bounds = ctx.inputs
    if ctx.attrs["Index"] == "int16":
        bounds = [ops.cast(bound, "int32") for bound in bounds]
    known = of.shape_of(x)
    shape = list(known) if known.is_known else ops.shape(x, of.dtype_of(bounds[0]))
    dx = ops.strided_slice_grad(shape, *bounds, dy, **_masks(ctx))
    return shaped_like(dx, x), None, None, None


def _unsliced_shape(
    shape: of.Shape,
    begin: of.Shape,
    end: of.Shape,
    strides: of.Shape,
    dy: of.Shape,
    *,
    shape_value: Constant,
    begin_value: Constant,
    end_value: Constant,
    strides_value: Constant,
    **masks: Any,
) -> of.Shape:
    whole = of_rank(shape[0])
    if shape_value is not None:
        whole = of.Shape(not_negative("shape", shape_value))
    values = {"begin_value": begin_value, "end_value": end_value, "strides_value": strides_value}
    part = _sliced_shape(whole, begin, end, strides, **values, **masks)
    if not part.is_compatible_with(dy):
        raise ValueError(f"dy has shape {dy}, but the slice has shape {part}")
    return whole


StridedSliceGrad = (
    _with_masks(declare("StridedSliceGrad").attr("T: type").attr("Index: {int32, int64}"))
    .input("shape: Index[_]")
    .input("begin: Index[n]")
    .input("end: Index[n]")
    .input("strides: Index[n]")
    .input("dy: T")
    .output("output: T")
    .shape_fn(_unsliced_shape)
    .saves("begin", "end", "strides")
    .linear("dy")
    .sample([2, 3], [1, 2], [2, 0], [1, -1], [4, 5], shrink_axis_mask=1)
    .sample([2], [1], [1], [1], [])
    .doc("""Zeros of the given shape, with `dy` in the place that StridedSlice would read.

    >>> of.ops.strided_slice_grad([5], [1], [5], [2], [7, 8])
    Tensor([0, 7, 0, 8, 0], dtype=int32)
    """)
)


@StridedSliceGrad.gradient
def _strided_slice_grad_gradient(ctx: of.GradientContext, d_whole: Any) -> tuple[Any, ...]:
    _, *bounds, dy = ctx.inputs
    d_part = ops.strided_slice(d_whole, *bounds, **_masks(ctx))
    return None, None, None, None, shaped_like(d_part, dy)


def _masks(ctx: of.GradientContext) -> dict[str, int]:
    return {name: ctx.attrs[name] for name in MASKS}


def getitem(value: Any, key: Any) -> Any:
    """`value[key]`. An index, or a bound of a slice, is an int or an integer scalar tensor."""
    masks = dict.fromkeys(MASKS, 0)
    begin, end, strides = [], [], []
    for position, part in enumerate(key if isinstance(key, tuple) else (key,)):
        start = stop = step = None
        if part is ...:
            flags = ["ellipsis_mask"]
        elif part is None:
            flags = ["new_axis_mask"]
        elif isinstance(part, slice):
            start, stop, step = part.start, part.stop, part.step
            flags = ["begin_mask"] * (start is None) + ["end_mask"] * (stop is None)
        else:
            start, flags = part, ["shrink_axis_mask"]
        for flag in flags:
            masks[flag] |= 1 << position
        begin.append(0 if start is None else _index(start))
        end.append(0 if stop is None else _index(stop))
        strides.append(1 if step is None else _index(step))
    return StridedSlice(value, _vector(begin), _vector(end), _vector(strides), **masks)


def _index(index: Any) -> Any:
    """An int if the index is known, or else an int64 scalar."""
    if isinstance(index, int | np.integer) and not isinstance(index, bool):
        return max(-_LARGEST_INDEX, min(int(index), _LARGEST_INDEX))
    if not hasattr(index, "dtype"):
        found = f"a {type(index).__name__}"
    elif of.dtype_of(index).kind != "int" or of.shape_of(index).rank not in (0, None):
        found = f"a tensor of {of.dtype_of(index)} with shape {of.shape_of(index)}"
    else:
        known = of.constant_value(index)
        return ops.cast(index, "int64") if known is None else _index(int(known))
    raise of.ValidationError(
        f"an index is made of ints, slices, ... and None, not {found}. "
        "To pick elements by a list of indices, use of.ops.gather_v2"
    )


def _vector(indices: list[Any]) -> Any:
    if all(isinstance(index, int) for index in indices):
        return np.array(indices, np.int64)
    return ops.pack(indices)


of.register_operator("getitem", getitem)
