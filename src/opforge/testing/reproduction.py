"""Writes a case as Python source."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opforge.core.op import Op
from opforge.core.registry import DEFAULT
from opforge.data import arrays, dtypes
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.shapes import Shape
from opforge.defs.naming import parameter_name
from opforge.defs.values import Func
from opforge.errors import OpLookupError
from opforge.testing.case import Case

_MAX_PRINTED = 200
"""A sample with more elements than this is referred to, and not written out."""


def handle(op: Op) -> str:
    """An op outside the default registry goes by its name, as its handle usually does."""
    try:
        if DEFAULT.get(op.name) is op:
            return f"of.get_op({op.name!r})"
    except OpLookupError:
        pass
    return op.name.rpartition(">")[2]


def direct_call(case: Case) -> str | None:
    return None if _is_referred_to(case) else f"{handle(case.op)}({_arguments(case)})"


def recheck(op: Op, case: Case | None, seed: int, check: str) -> str:
    """A call of `check_op` for one case alone."""
    parts = [handle(op)]
    if case:
        sample = case.sample if _is_referred_to(case) else f"dict({_arguments(case)})"
        parts.append(f"samples=[{sample}]")
    parts += ["reference=reference"] * (check == "reference") + [f"seed={seed}"] * bool(seed)
    parts += ["all_frameworks=True"] * (check == "frameworks")
    return f"of.check_op({', '.join(parts)})"


def _is_referred_to(case: Case) -> bool:
    """What a Handle holds cannot be written out at all."""
    is_large = sum(array.size for array in case.inputs) > _MAX_PRINTED
    return bool(case.sample and (is_large or case.handles))


def _arguments(case: Case) -> str:
    layout = case.binding.inputs
    inputs = zip((arg.name for arg in layout.args), layout.group(case.inputs), strict=True)
    pairs = [*inputs, *case.binding.attrs.items()]
    return ", ".join(f"{parameter_name(name)}={_source(value)}" for name, value in pairs)


def _source(value: Any) -> str:
    match value:
        case np.ndarray():
            return _array(value)
        case DType() | Func():
            return repr(value.name)
        case Shape():
            return "of.Shape(None)" if value.rank is None else _source(value.named_dims)
        case list() | tuple():
            return f"[{', '.join(map(_source, value))}]"
        case complex():
            return f"complex({_source(value.real)}, {_source(value.imag)})"
        case float() if not math.isfinite(value):
            return str(value).replace("inf", "np.inf").replace("nan", "np.nan")
    return ascii(value)


def _array(array: Array) -> str:
    dtype = arrays.dtype_of(array)
    name = repr(dtype.name) if hasattr(np, dtype.name) else f"of.as_dtype({dtype.name!r})"
    if dtype is dtypes.STRING:
        name = "object"
    if array.size == 0:
        return f"np.zeros({array.shape}, {name})"
    if dtype.kind == "quantized":
        return f"{_array(array[dtype.name])}.view({name})"
    return f"np.array({_source(array.tolist())}, {name})"
