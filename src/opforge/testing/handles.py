"""Lets Handles stand in the rows of arrays that checks work on.

Each is boxed in an object array of rank 0. A copy of the box holds the same Handle.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from opforge.data.arrays import Array
from opforge.data.handles import Handle
from opforge.data.libraries import Library
from opforge.defs.op_def import OpDef


def boxed(handle: Handle[Any]) -> Array:
    return np.fromiter([handle], object).reshape(())  # `np.array` would ask it for an array


def is_boxed(array: Array) -> bool:
    return array.dtype.hasobject and not array.ndim and isinstance(array.item(), Handle)


def to_device(device: Library, array: Array) -> Any:
    """As a kernel on that device takes it."""
    return array.item() if is_boxed(array) else device.from_numpy(array)


def from_device(device: Library, value: Any) -> Array:
    return boxed(value) if isinstance(value, Handle) else np.asarray(device.to_numpy(value))


def handle_inputs(op_def: OpDef) -> list[str]:
    """The names of the inputs that take nothing but Handles, and so cannot be made up."""
    names = []
    for arg in op_def.inputs:
        types = op_def.attr(arg.type).allowed if isinstance(arg.type, str) else (arg.type,)
        if types and all(dtype.kind == "opaque" for dtype in types):
            names.append(arg.name)
    return names
