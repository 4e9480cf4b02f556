"""Reductions, running sums and rankings."""

import math
from collections.abc import Callable
from typing import Any

import opforge as of
from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.reshaping import as_matrix
from opforge_ops.onnx.importers.sizes import (
    count_to,
    integers,
    known,
    position,
    rank,
    reshaped,
    scalar,
    shaped,
    size,
    sizes,
    trailing,
    with_last,
)
from opforge_ops.onnx.importers.softmax import log_sum_exp
from opforge_ops.precision import cast, widened


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def convert(x: Any, axes: Any = (), *, keepdims: int, noop_with_empty_axes: int = 0) -> Any:
        axes = integers(axes)
        count = axes.shape.size
        if count is None and not noop_with_empty_axes:  # every axis, if the list proves empty
            listed = ops.size(axes, "int64") > 0
            every = count_to(ops.select_v2(listed, integers(0), integers(ops.rank(x))))
            axes = ops.concat_v2([axes, every], 0)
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


def _as_floats(x: Any) -> Any:
    return cast(x, "float64") if x.dtype.kind == "int" else widened(x)


def _l2(x: Any, *how: Any) -> Any:
    return cast(ops.sqrt(_sum_square(_as_floats(x), *how)), x.dtype)


def _log_sum(x: Any, *how: Any) -> Any:
    return cast(ops.log(ops.sum(_as_floats(x), *how)), x.dtype)


for _name, _reduce in {
    "ReduceL1": _l1,
    "ReduceL2": _l2,
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": lambda x, *how: cast(log_sum_exp(_as_floats(x), *how), x.dtype),
    "ReduceMax": _max,
    "ReduceMean": ops.mean,
    "ReduceMin": _min,
    "ReduceProd": ops.prod,
    "ReduceSum": ops.sum,
    "ReduceSumSquare": _sum_square,
}.items():
    importer(_name)(_reduction(_reduce))


def _extreme(find: of.Op, reduce: of.Op, worst: float) -> Callable[..., Any]:
    def convert(x: Any, *, axis: int, keepdims: int, select_last_index: int = 0) -> Any:
        def search(op: of.Op, keys: Any) -> Any:
            if select_last_index:
                return size(x, axis) - 1 - op(ops.reverse_v2(keys, [axis]), axis)
            return op(keys, axis)

        if x.dtype.kind == "float":
            # The standard ops, like TensorFlow's, cannot tell `worst` from the last finite float.
            is_nan = ops.is_nan(x)
            best = reduce(ops.select_v2(is_nan, worst, x), axis, keep_dims=True)
            index = search(ops.arg_max, ops.equal(x, best))
            # As in ONNX Runtime, a NaN is passed over unless it comes first.
            index = ops.select_v2(ops.gather_v2(is_nan, 0, axis), 0, index)
        else:
            index = search(find, x)
        return ops.expand_dims(index, axis) if keepdims else index

    return convert


_arg_max = importer("ArgMax")(_extreme(ops.arg_max, ops.max, -math.inf))
importer("ArgMin")(_extreme(ops.arg_min, ops.min, math.inf))


@importer("Hardmax")
def hardmax(x: Any, *, axis: int, opset: int) -> Any:
    """Before opset 13, the axis and all after it count as one."""
    if opset < 13:
        return reshaped(hardmax(as_matrix(x, axis), axis=-1, opset=13), sizes(x))
    places = trailing(count_to(size(x, axis)), rank(x) - 1 - position(axis, rank(x)))
    return shaped(cast(ops.equal(places, _arg_max(x, axis=axis, keepdims=1)), x.dtype), x.shape)


@importer("TopK")
def top_k(x: Any, k: Any, *, axis: int, largest: int, sorted: int) -> Any:
    """In both directions NaN is the greatest, and of equal elements the earlier comes first."""
    pick = _greatest if largest else _least_floats if x.dtype.kind == "float" else _least_integers
    values, indices = pick(with_last(x, axis), integers(scalar(k)))
    return with_last(values, axis), with_last(indices, axis)


def _greatest(x: Any, k: Any) -> Any:
    return ops.top_k_v2(x, k, index_type="int64")


def _least_integers(x: Any, k: Any) -> Any:
    mirror = int(x.dtype.limits.min) + int(x.dtype.limits.max)  # negation would overflow
    values, indices = _greatest(mirror - x, k)
    return mirror - values, indices


def _least_floats(x: Any, k: Any) -> Any:
    """Negation leaves the NaNs of a row in front, so rank that many more and start after them."""
    length = size(x, -1)
    if None not in (known(k), known(length)) and not 0 <= known(k) <= known(length):
        raise ValueError(f"k is {known(k)}, but the axis has {known(length)} elements")
    nans = ops.sum(cast(ops.is_nan(x), "int64"), -1, keep_dims=True)
    most = ops.max(ops.reshape(nans, [-1]), 0)
    _, order = _greatest(-x, k + ops.maximum(ops.minimum(most, length - k), 0))
    # A row that runs out of numbers goes round to its NaNs.
    places = (nans + count_to(k)) % ops.maximum(length, 1)
    indices = ops.gather_v2(order, places, -1, batch_dims=-1)
    return ops.gather_v2(x, indices, -1, batch_dims=-1), indices


@importer("CumSum")
def cum_sum(x: Any, axis: Any, *, exclusive: int, reverse: int) -> Any:
    return ops.cumsum(x, scalar(axis), bool(exclusive), bool(reverse))


@importer("CumProd")
def cum_prod(x: Any, axis: Any, *, exclusive: int, reverse: int) -> Any:
    return ops.cumprod(x, scalar(axis), bool(exclusive), bool(reverse))
