"""Softmax, and the logarithm of a sum of exponentials.

ONNX asks for relative accuracy in a log probability near zero, where `log(1 + tiny)` has none.
"""

from collections.abc import Callable
from typing import Any

from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.reshaping import as_matrix
from opforge_ops.onnx.importers.sizes import is_last, reshaped, sizes, with_last
from opforge_ops.precision import cast, widened


@importer("Softmax")
def softmax(x: Any, *, axis: int, opset: int) -> Any:
    return _along(lambda x, axis: with_last(ops.softmax(with_last(x, axis)), axis), x, axis, opset)


@importer("LogSoftmax")
def log_softmax(x: Any, *, axis: int, opset: int) -> Any:
    def normalized(x: Any, axis: int) -> Any:
        shifted = x - _peak(x, axis)
        return shifted - _log_sum_exp(shifted, axis, keep_dims=True)

    return cast(_along(normalized, widened(x), axis, opset), x.dtype)


@importer("Log")
def log(x: Any) -> Any:
    """Exporters often spell out `log(sum(exp(z)))`, which is computed here as a whole."""
    if x.node.op is not ops.sum or x.node.inputs[0].node.op is not ops.exp:
        return ops.log(x)
    exponentials, axes = x.node.inputs
    z = widened(exponentials.node.inputs[0])
    return cast(log_sum_exp(z, axes, x.node.attrs["keep_dims"]), x.dtype)


def log_sum_exp(x: Any, axes: Any, keep_dims: bool) -> Any:
    peak = _peak(x, axes)
    return _log_sum_exp(x - peak, axes, keep_dims) + ops.sum(peak, axes, keep_dims)


def _peak(x: Any, axes: Any) -> Any:
    greatest = ops.stop_gradient(ops.max(x, axes, keep_dims=True))
    return ops.select_v2(ops.is_finite(greatest), greatest, 0)


def _log_sum_exp(shifted: Any, axes: Any, keep_dims: bool) -> Any:
    """Each greatest element adds exactly 1, which is kept apart from the small terms."""
    ones = ops.cast(ops.equal(shifted, 0), shifted.dtype)
    small = ops.sum(ops.exp(shifted) - ones, axes, keep_dims)
    return ops.log1p(small + (ops.sum(ones, axes, keep_dims) - 1))


def _along(function: Callable[[Any, int], Any], x: Any, axis: int, opset: int) -> Any:
    """Before opset 13, the axis and all after it count as one."""
    if opset >= 13 or is_last(x, axis):
        return function(x, axis)
    flat = function(as_matrix(x, axis), -1)
    return ops.reshape(flat, ops.shape(x)) if x.shape.rank is None else reshaped(flat, sizes(x))
