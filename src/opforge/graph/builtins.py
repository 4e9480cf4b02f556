"""The two ops that graphs themselves need."""

from __future__ import annotations

from typing import Any

from opforge.core.call import Call
from opforge.core.handlers import dtype_of
from opforge.core.op import Op, register_op
from opforge.core.registry import STANDARD_OPS
from opforge.data import arrays
from opforge.data.arrays import Array
from opforge.data.dtypes import DType, DTypeLike
from opforge.data.handles import Handle
from opforge.data.shapes import UNKNOWN, Shape
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.op_def import OpDef


def _declare(name: str, doc: str, *attrs: AttrDef) -> Op:
    # From records and not from specs, so that importing opforge need not build the parser.
    return register_op(
        OpDef(name, attrs, (), (ArgDef("output", "dtype"),), doc, saves=()), registry=STANDARD_OPS
    )


def _const_shape(*, value: Array | Handle[Any], dtype: DType) -> Shape:
    if isinstance(value, Handle):
        if dtype.kind != "opaque":
            raise ValueError(f"attr value is a Handle, but attr dtype is {dtype}")
    elif arrays.dtype_of(value) is not dtype:
        raise ValueError(f"attr value is {arrays.dtype_of(value)}, but attr dtype is {dtype}")
    return Shape(value.shape)


def const(*, value: Array) -> Array:
    return value


def _placeholder_shape(*, shape: Shape) -> Shape:
    return shape


Const = _declare(
    "Const",
    """A constant. `of.constant` is the usual way to make one.

>>> of.ops.const([1, 2], "int32")
Tensor([1, 2], dtype=int32)""",
    AttrDef("value", "tensor"),
    AttrDef("dtype", "type"),
).shape_fn(_const_shape)
Const.kernel(const)


def const_call(value: Any, name: str | None = None, dtype: DTypeLike | None = None) -> Call:
    """For an ndarray or a Handle."""
    return Call(Const, (), (), {"value": value, "dtype": dtype or dtype_of(value)}, name)


Placeholder = _declare(
    "Placeholder",
    """A value that must be fed. `of.placeholder` is the usual way to make one.

>>> with of.Graph():
...     of.ops.placeholder("float32", [None, 3], name="x")
<Value 'x:0' float32[?, 3]>""",
    AttrDef("dtype", "type"),
    AttrDef("shape", "shape", default=UNKNOWN),
).shape_fn(_placeholder_shape)
