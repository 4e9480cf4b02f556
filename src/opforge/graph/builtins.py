"""The two ops that graphs themselves need."""

from __future__ import annotations

from opforge.core.call import Call
from opforge.core.op import Op, register_op
from opforge.core.registry import STANDARD_OPS
from opforge.data import arrays
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.shapes import UNKNOWN, Shape
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.op_def import OpDef


def _declare(name: str, doc: str, *attrs: AttrDef) -> Op:
    # From records and not from specs, so that importing opforge need not build the parser.
    return register_op(
        OpDef(name, attrs, (), (ArgDef("output", "dtype"),), doc), registry=STANDARD_OPS
    )


def _const_shape(*, value: Array, dtype: DType) -> Shape:
    if arrays.dtype_of(value) is not dtype:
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


def const_call(array: Array, name: str | None = None) -> Call:
    return Call(Const, (), (), {"value": array, "dtype": arrays.dtype_of(array)}, name)


Placeholder = _declare(
    "Placeholder",
    """A value that must be fed. `of.placeholder` is the usual way to make one.

>>> with of.Graph():
...     of.ops.placeholder("float32", [None, 3], name="x")
<Value 'x:0' float32[?, 3]>""",
    AttrDef("dtype", "type"),
    AttrDef("shape", "shape", default=UNKNOWN),
).shape_fn(_placeholder_shape)
