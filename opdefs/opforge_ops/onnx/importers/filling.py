"""Ops that make a tensor, or repeat one."""

from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import (
    cast,
    count_to,
    integers,
    items,
    known,
    scalar,
    shaped,
    size,
    sizes,
    vector,
    widened,
)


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
    diagonals = count_to(size(x, -1)) - count_to(size(x, -2))[:, None]
    bound = 0 if k is None else scalar(k)
    is_kept = diagonals >= bound if upper else diagonals <= bound
    return ops.select_v2(is_kept, x, ops.zeros_like(x))
