"""What exporters need to know of their inputs, and the forms in which ONNX takes them."""

import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

import opforge as of
from opforge.formats.onnx import Writer
from opforge_ops.library import ops, registry

_WIDER = {**dict.fromkeys(("bool", "int8", "int16", "uint8", "uint16"), "int32"), "uint32": "int64"}

_computed: WeakKeyDictionary[of.Graph, dict[str, Any]] = WeakKeyDictionary()
"""What `fixed` has worked out, by the values' names, so that no chain is walked twice."""


def rank(x: of.Value) -> int:
    """If it is unknown, the error names the node that lost it."""
    return len(x.shape)


def fixed(name: str, value: of.Value) -> Any:
    """The number or list that an input holds, where ONNX has an attribute for it."""
    if value.constant is not None:
        return value.constant.tolist()
    # TensorFlow often computes such a list from a rank or a shape that is known all along.
    feeds: dict[of.Value, Any] = {}
    seen, pending, computed = {value}, [value], _computed.setdefault(value.graph, {})
    while pending:
        item = pending.pop()
        op, inputs = item.node.op, item.node.inputs
        if item.name in computed:
            feeds[item] = computed[item.name]
        elif op is ops.rank and inputs[0].shape.rank is not None:
            feeds[item] = inputs[0].shape.rank
        elif op is ops.shape and inputs[0].shape.is_known:
            feeds[item] = np.array(inputs[0].shape.dims, item.dtype.numpy)
        elif _is_standard(op) and op is not ops.placeholder_with_default:
            pending += set(inputs) - seen
            seen.update(inputs)
        elif item.constant is None:
            raise NotImplementedError(f"input {name}, unless it is a constant,")
    computed[value.name] = of.Session(value.graph, optimise=False).run(value, feeds)
    return computed[value.name].tolist()


def _is_standard(op: of.Op) -> bool:
    return op.name in registry and registry.get(op.name) is op


def number(value: float, dtype: of.DType) -> Any:
    return np.array(value).astype(dtype.numpy)


def cast(onnx: Writer, x: Any, source: Any, target: Any) -> Any:
    return x if of.as_dtype(source) == target else onnx.Cast(x, to=of.as_dtype(target))


def wide_type(dtype: of.DType) -> of.DType:
    """Many ONNX ops, or ONNX Runtime's kernels for them, take no integers but int32 and int64."""
    return of.as_dtype(_WIDER.get(dtype.name, dtype))


def widely(onnx: Writer, dtype: of.DType, write: Callable[..., Any], *tensors: Any) -> Any:
    """What `write` makes of some tensors of `dtype`, computed in its wide type."""
    wide = wide_type(dtype)
    return cast(onnx, write(*(cast(onnx, x, dtype, wide) for x in tensors)), wide, dtype)


def choose(onnx: Writer, dtype: of.DType, condition: Any, x: Any, y: Any) -> Any:
    if dtype == "uint64":  # ONNX Runtime has no Where for it, and the casts keep every bit
        signed = (cast(onnx, z, dtype, "int64") for z in (x, y))
        return cast(onnx, onnx.Where(condition, *signed), "int64", dtype)
    return widely(onnx, dtype, functools.partial(onnx.Where, condition), x, y)


def int64(onnx: Writer, x: of.Value) -> Any:
    if x.constant is not None:
        return x.constant.astype(np.int64, copy=False)
    return cast(onnx, x, x.dtype, "int64")


def vector(onnx: Writer, x: of.Value) -> Any:
    """Sizes or axes as an int64 vector, though the standard op may take a scalar."""
    values = int64(onnx, x)
    if isinstance(values, np.ndarray):
        return values.ravel()
    return values if x.shape.rank == 1 else onnx.Reshape(values, [-1])


def size(onnx: Writer, x: of.Value, axis: int) -> Any:
    static = x.shape[axis]
    return onnx.Gather(onnx.Shape(x), axis) if static is None else static


def reshape(onnx: Writer, x: Any, shape: Any) -> Any:
    return onnx.Reshape(x, shape, allowzero=1)


def transposed(onnx: Writer, x: Any, order: list[int]) -> Any:
    """A constant is laid out here, once."""
    if order == sorted(order):
        return x
    if isinstance(x, of.Value) and x.constant is not None:
        return x.constant.transpose(order)
    return onnx.Transpose(x, perm=order)


def to_nchw(onnx: Writer, x: Any, data_format: str = "NHWC") -> Any:
    return transposed(onnx, x, [data_format.index(letter) for letter in "NCHW"])


def from_nchw(onnx: Writer, y: Any, data_format: str = "NHWC") -> Any:
    return transposed(onnx, y, ["NCHW".index(letter) for letter in data_format])
