"""Which dtype a function computes in.

Within a kind, this is the standard's table. Across kinds, where the standard is silent, the
higher kind wins, as in PyTorch and JAX. A Python number is *weak*: it has a kind but no width.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import NamedTuple

from opforge.data.dtypes import BY_NAME, DType
from opforge.errors import ValidationError


class Domain(NamedTuple):
    """The kinds of dtype that a function takes."""

    title: str
    kinds: tuple[str, ...]


ANYTHING = Domain("any", ("bool", "int", "float", "complex", "string", "quantized"))
BOOLEAN = Domain("bool", ("bool",))
BITS = Domain("integer or bool", ("bool", "int"))
INTEGRAL = Domain("integer", ("int",))
NUMERIC = Domain("numeric", ("int", "float", "complex"))
REAL = Domain("real", ("int", "float"))
FLOATING = Domain("floating-point", ("float", "complex"))
REAL_FLOATING = Domain("real floating-point", ("float",))

_KINDS = ("bool", "int", "float", "complex")
DEFAULTS = {
    "bool": BY_NAME["bool"],
    "int": BY_NAME["int64"],
    "float": BY_NAME["float32"],
    "complex": BY_NAME["complex64"],
}
AS_IN_PYTHON = DEFAULTS | {"float": BY_NAME["float64"], "complex": BY_NAME["complex128"]}
"""The dtypes in which weak values compute among themselves."""


def kind_of_number(value: object) -> str | None:
    """None for anything but a Python number."""
    for cls in (bool, int, float, complex):
        if isinstance(value, cls):
            return cls.__name__
    return None


def is_unsigned(dtype: DType) -> bool:
    return dtype.name.startswith("uint")


def is_narrow_float(dtype: DType) -> bool:
    return dtype.kind == "float" and dtype.limits.bits < 32


def common_type(dtypes: Iterable[DType], weak_kinds: Iterable[str] = ()) -> DType:
    """Of at least one dtype, and of any weak values."""
    dtype = functools.reduce(_promote, dtypes)
    for kind in weak_kinds:
        if dtype.kind not in _KINDS:
            raise ValidationError(f"{dtype} and a Python {kind} have no common dtype")
        if _KINDS.index(kind) > _KINDS.index(dtype.kind):
            dtype = _promote(dtype, DEFAULTS[kind])
    return dtype


def highest_kind(kinds: Iterable[str]) -> str:
    return max(kinds, key=_KINDS.index)


def within(domain: Domain, dtype: DType, name: str, *, is_weak: bool = False) -> DType:
    """The dtype in which the function `name` takes values of `dtype`."""
    if dtype.kind in domain.kinds:
        return dtype
    if dtype.kind in BITS.kinds and domain in (FLOATING, REAL_FLOATING):
        return (AS_IN_PYTHON if is_weak else DEFAULTS)["float"]
    if dtype.kind == "bool" and is_weak:
        return DEFAULTS["int"]
    raise ValidationError(f"xp.{name} takes {domain.title} arrays, not {dtype}")


def _promote(a: DType, b: DType) -> DType:
    if a is b:
        return a
    if a.kind in _KINDS and b.kind in _KINDS:
        low, high = sorted((a, b), key=lambda dtype: _KINDS.index(dtype.kind))
        if low.kind == "float" and high.kind == "complex":
            return AS_IN_PYTHON["complex"] if low.limits.bits == 64 else high
        if low.kind != high.kind:
            return high
        if found := _wider(a, b):
            return found
    raise ValidationError(f"{a} and {b} have no common dtype. Convert one with xp.astype")


def _wider(a: DType, b: DType) -> DType | None:
    """Of two dtypes of one kind."""
    if is_unsigned(a) != is_unsigned(b):
        unsigned, signed = (a, b) if is_unsigned(a) else (b, a)
        return BY_NAME.get(f"int{max(2 * unsigned.limits.bits, signed.limits.bits)}")
    if a.limits.bits == b.limits.bits:  # float16 and bfloat16
        return DEFAULTS["float"]
    return a if a.limits.bits > b.limits.bits else b
