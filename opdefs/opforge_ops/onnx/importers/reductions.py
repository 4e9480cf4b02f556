"""Reductions, running sums and rankings."""

from collections.abc import Callable
from typing import Any

import opforge as of
from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import (
    cast,
    integers,
    rank,
    scalar,
    shaped,
    size,
    widened,
    with_last,
)
from opforge_ops.onnx.importers.softmax import log_sum_exp


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def convert(x: Any, axes: Any = (), *, keepdims: int, noop_with_empty_axes: int = 0) -> Any:
        axes = integers(axes)
        count = axes.shape.size
        if count is None and not noop_with_empty_axes:
            raise NotImplementedError("a list of axes whose length is unknown")
        if count == 0 and not noop_with_empty_axes:
            if x.shape.rank is None:
                return reduce(x, ops.range(0, ops.rank(x), 1), bool(keepdims))
            axes, count = integers(range(rank(x))), rank(x)
        result = reduce(x, axes, bool(keepdims))
        if count is None or x.shape.rank is None or keepdims or result.shape.rank is not None:
            return result
        return shaped(result, [None] * max(rank(x) - count, 0))

    return convert


def _max(x: Any, *how: Any) -> Any:
    return ops.any(x, *how) if x.dtype == "bool" else ops.max(x, *how)


def _min(x: Any, *how: Any) -> Any:
    return ops.all(x, *how) if x.dtype == "bool" else ops.min(x, *how)


def _l1(x: Any, *how: Any) -> Any:
    return ops.sum(x if x.dtype.numpy.kind == "u" else abs(x), *how)


def _sum_square(x: Any, *how: Any) -> Any:
    return cast(ops.sum(ops.square(widened(x)), *how), x.dtype)


def _l2(x: Any, *how: Any) -> Any:
    wide = cast(x, "float64") if x.dtype.kind == "int" else widened(x)
    return cast(ops.sqrt(_sum_square(wide, *how)), x.dtype)


for _name, _reduce in {
    "ReduceL1": _l1,
    "ReduceL2": _l2,
    "ReduceLogSumExp": lambda x, *how: cast(log_sum_exp(widened(x), *how), x.dtype),
    "ReduceMax": _max,
    "ReduceMean": ops.mean,
    "ReduceMin": _min,
    "ReduceProd": ops.prod,
    "ReduceSum": ops.sum,
    "ReduceSumSquare": _sum_square,
}.items():
    importer(_name)(_reduction(_reduce))


def _extreme(op: of.Op) -> Callable[..., Any]:
    def convert(x: Any, *, axis: int, keepdims: int, select_last_index: int = 0) -> Any:
        if select_last_index:
            index = size(x, axis) - 1 - op(ops.reverse_v2(x, [axis]), axis)
        else:
            index = op(x, axis)
        return ops.expand_dims(index, axis) if keepdims else index

    return convert


importer("ArgMax")(_extreme(ops.arg_max))
importer("ArgMin")(_extreme(ops.arg_min))


@importer("TopK")
def top_k(x: Any, k: Any, *, axis: int, largest: int, sorted: int) -> Any:
    def ranked(values: Any) -> Any:
        """In the opposite order if the smallest are wanted, without overflow."""
        if largest:
            return values
        limits = x.dtype.limits
        return -values if x.dtype.kind == "float" else int(limits.min) + int(limits.max) - values

    values, indices = ops.top_k_v2(ranked(with_last(x, axis)), scalar(k), index_type="int64")
    return with_last(ranked(values), axis), with_last(indices, axis)


@importer("CumSum")
def cum_sum(x: Any, axis: Any, *, exclusive: int, reverse: int) -> Any:
    return ops.cumsum(x, scalar(axis), bool(exclusive), bool(reverse))
