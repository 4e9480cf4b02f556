"""Fused ops that do their own arithmetic on sizes and indices. They too appear only in plans.

`sizes` holds `size_formulas`. Unless the op says otherwise, they read the shapes of its inputs.
"""

from collections.abc import Sequence
from typing import Any

import opforge as of
from opforge_ops.arrays.reshaping import reshaped
from opforge_ops.arrays.strided import sliced_size
from opforge_ops.fused import registry
from opforge_ops.size_formulas import evaluate


def _declare(name: str, types: str = "type") -> of.Op:
    return of.register_op(name, registry=registry).attr(f"T: {types}").output("y: T")


def _measuring(op: of.Op) -> of.Op:
    return op.attr("M: list(type) >= 0").input("measured: M").attr("sizes: list(string)")


def _regrouped(
    x: of.Shape,
    measured: list[of.Shape],
    *,
    sizes: Sequence[str],
    before: Sequence[int],
    after: Sequence[int],
) -> of.Shape:
    x = _transposed(x, before)
    wanted = evaluate(sizes, [x, *measured])
    if None in wanted:
        return _transposed(of.Shape(None if n is None or n < 0 else n for n in wanted), after)
    return _transposed(reshaped(x, wanted), after)


def _transposed(x: of.Shape, order: Sequence[int]) -> of.Shape:
    return of.Shape(x[axis] for axis in order) if order else x


Regroup = (
    _measuring(_declare("Regroup").input("x: T"))
    .attr("before: list(int) = []")
    .attr("after: list(int) = []")
    .shape_fn(_regrouped)
    .doc("`Reshape(x, sizes)`, with a Transpose `before` or `after` it if that has an order.")
)


def _cut(x: of.Shape, measured: list[of.Shape], *, sizes: Sequence[str]) -> of.Shape:
    bounds = evaluate(sizes, [x, *measured])
    for axis, (start, stop) in enumerate(zip(bounds[::2], bounds[1::2], strict=True)):
        is_known = start is not None and stop is not None
        x = x.with_size(axis, sliced_size(x[axis], slice(start, stop, 1)) if is_known else None)
    return x


Cut = (
    _measuring(_declare("Cut").input("x: T"))
    .shape_fn(_cut)
    .doc("`x[a:b, c:d]` for the sizes `[a, b, c, d]`, and so on.")
)


def _stretched(x: of.Shape, measured: list[of.Shape], *, sizes: Sequence[str]) -> of.Shape:
    wanted = of.Shape(evaluate(sizes, [x, *measured]))
    added = [None] * (len(wanted) - len(x))
    return wanted.merge([*added, *(None if size == 1 else size for size in x)])


Stretch = (
    _measuring(_declare("Stretch").input("x: T"))
    .shape_fn(_stretched)
    .doc("`BroadcastTo(x, sizes)`, for an `x` of known rank.")
)


def _counted(measured: list[of.Shape], *, sizes: Sequence[str]) -> of.Shape:
    start, limit = evaluate(sizes, measured)
    return of.Shape([None if start is None or limit is None else limit - start])


Count = (
    _measuring(_declare("Count", "{int32, int64}")).shape_fn(_counted).doc("`Range(*sizes, 1)`.")
)

Sizes = (
    _declare("Sizes", "{int32, int64, bool}")
    .attr("S: list({int32, int64})")
    .input("shapes: S")
    .attr("sizes: list(string)")
    .attr("shape: shape")
    .shape_fn(lambda shapes, *, shape: shape)
    .doc("`sizes` as an array of this `shape`. They read the items of the inputs.")
)

Take = (
    _declare("Take")
    .input("x: T")
    .input("indices: int64")
    .attr("axis: int >= 0")
    .shape_fn(lambda x, indices, *, axis: x[:axis] + indices + x[axis + 1 :])
    .doc("`GatherV2`, where a negative index counts from the end.")
)


def _taken(x: of.Shape, indices: of.Shape, *, depth: int) -> Any:
    return indices[:-1] + x[depth:]


TakeNd = (
    _declare("TakeNd")
    .input("x: T")
    .input("indices: int64[..., depth]")
    .attr("depth: int >= 1")
    .shape_fn(_taken)
    .doc("`GatherNd`, where a negative index counts from the end.")
)
