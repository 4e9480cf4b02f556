"""What numba's pointers lack: `pointer + count`, memory on the stack, and addresses."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from opforge_kernels.fast.loops.vectors import INT64, primitive


@type_callable(operator.add)
def _type_of_sum(context: Any) -> Any:
    def typer(pointer: Any, count: Any) -> Any:
        fits = isinstance(pointer, types.CPointer) and isinstance(count, types.Integer)
        return pointer if fits else None

    return typer


@lower_builtin(operator.add, types.CPointer, types.Integer)
def _sum(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]])


@primitive(types.int64, None)
def address_of(builder: Any, pointer: Any) -> Any:
    return builder.ptrtoint(pointer, INT64)


@primitive(types.CPointer(types.float32), types.int64)
def floats_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.FloatType().as_pointer())


@primitive(types.CPointer(types.float32), None)
def next_line(builder: Any, pointer: Any) -> Any:
    """The first start of a cache line at or after `pointer`, which is less than a vector away."""
    address = builder.add(address_of(builder, pointer), INT64(63))
    return floats_at(builder, builder.and_(address, INT64(-64)))


def stack(kind: Any, count: int) -> Any:
    """A function that gives room for `count` numbers, which lasts until its caller returns."""
    element = ir.FloatType() if kind == types.float32 else INT64

    @primitive(types.CPointer(kind))
    def allocate(builder: Any) -> Any:
        pointer = cgutils.alloca_once(builder, ir.ArrayType(element, count))
        pointer.align = 64
        return builder.bitcast(pointer, element.as_pointer())

    return allocate
