"""Ops that make a tensor, or repeat one."""

from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import (
    count_to,
    from_start,
    integers,
    items,
    known,
    position,
    rank,
    scalar,
    shaped,
    size,
    sizes,
    vector,
)
from opforge_ops.precision import cast, widened


@importer("Constant")
def constant(**forms: Any) -> Any:
    if len(forms) != 1:
        raise ValueError(f"it needs one value, not {len(forms)}")
    ((form, value),) = forms.items()
    dtypes = {"value_float": np.float32, "value_int": np.int64, "value_string": object}
    array = np.asarray(value, dtypes.get(form.removesuffix("s")))
    return of.constant(array)


@importer("ConstantOfShape")
def constant_of_shape(shape: Any, *, value: Any = None) -> Any:
    filled = ops.fill(shape, np.float32(0) if value is None else value.reshape(()))
    return filled if shape.shape.size is None else shaped(filled, map(known, items(shape)))


@importer("Range")
def range_(start: Any, limit: Any, delta: Any, *, stash_type: of.DType | None = None) -> Any:
    first, last, step = (widened(scalar(bound)) for bound in (start, limit, delta))
    if first.dtype.kind == "float":
        # ONNX divides in float64, and so may count one more step than the standard op.
        count = ops.maximum(ops.ceil(cast(last - first, "float64") / cast(step, "float64")), 0)
        return cast(first + cast(ops.range(0, count, 1), first.dtype) * step, start.dtype)
    # Where the limit lies behind the start, ONNX's Range is empty, and the standard op refuses.
    if known(step) is None:
        last = ops.select_v2(step > 0, ops.maximum(last, first), ops.minimum(last, first))
    else:
        last = ops.maximum(last, first) if known(step) > 0 else ops.minimum(last, first)
    return ops.range(first, last, step)


@importer("EyeLike")
def eye_like(x: Any, *, k: int, dtype: of.DType | None = None) -> Any:
    return cast(ops.equal(_diagonals(shaped(x, [None, None])), k), dtype or x.dtype)


@importer("OneHot")
def one_hot(indices: Any, depth: Any, values: Any, *, axis: int, opset: int) -> Any:
    """From opset 11, a negative index counts from the end."""
    classes, values = cast(scalar(depth), "int64"), shaped(values, [2])
    places = cast(indices, "int64")
    places = from_start(places, classes) if opset >= 11 else places
    axis = axis if axis >= -1 else position(axis, rank(indices) + 1)
    # A depth that int32 cannot hold becomes -1, which is refused.
    count = cast(ops.select_v2((classes >= 0) & (classes < 2**31), classes, -1), "int32")
    return ops.one_hot(places, count, values[1], values[0], axis)


@importer("Expand")
def expand(x: Any, shape: Any) -> Any:
    if None in (x.shape.rank, shape.shape.size):
        return ops.select_v2(ops.fill(shape, True), x, x)
    own, wanted = sizes(x), items(shape)
    missing = len(wanted) - len(own)
    pairs = zip([integers(1)] * missing + own, [integers(1)] * -missing + wanted, strict=True)
    result = [_broadcast(*pair) for pair in pairs]
    return shaped(ops.broadcast_to(x, vector(result)), map(known, result))


def _broadcast(own: Any, wanted: Any) -> Any:
    if known(own) == 1 or known(wanted) is not None:
        return own if known(wanted) == 1 else wanted
    return ops.select_v2(ops.equal(wanted, 1), own, wanted)


@importer("Tile")
def tile(x: Any, repeats: Any) -> Any:
    return ops.tile(x, repeats)


@importer("Trilu")
def trilu(x: Any, k: Any = None, *, upper: int) -> Any:
    diagonals, bound = _diagonals(x), 0 if k is None else scalar(k)
    is_kept = diagonals >= bound if upper else diagonals <= bound
    return ops.select_v2(is_kept, x, ops.zeros_like(x))


def _diagonals(x: Any) -> Any:
    """For each element of a matrix, how far it lies above the main diagonal."""
    return count_to(size(x, -1)) - count_to(size(x, -2))[:, None]
