"""Questions about dtypes."""

from __future__ import annotations

from typing import Any, NamedTuple

from opforge.array_api import promotion
from opforge.array_api.base import Base
from opforge.data.dtypes import BY_NAME, DType
from opforge.errors import ValidationError
from opforge.support.messages import brief, listing

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
STANDARD_NAMES = ("bool", *_INTEGERS, "float32", "float64", "complex64", "complex128")

_KINDS = {
    "bool": ("bool",),
    "signed integer": ("int",),
    "unsigned integer": ("uint",),
    "integral": ("int", "uint"),
    "real floating": ("float",),
    "complex floating": ("complex",),
    "numeric": ("int", "uint", "float", "complex"),
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: Any


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: Any


class DataTypes(Base):
    def finfo(self, type: Any, /) -> FloatInfo:
        info = self._limits("finfo", promotion.FLOATING, type)
        numbers = map(float, (info.eps, info.max, info.min, info.smallest_normal))
        eps, greatest, least, smallest_normal = numbers
        real = self.dtype(BY_NAME[info.dtype.name])
        return FloatInfo(info.bits, eps, greatest, least, smallest_normal, real)

    def iinfo(self, type: Any, /) -> IntegerInfo:
        info = self._limits("iinfo", promotion.INTEGRAL, type)
        return IntegerInfo(info.bits, int(info.max), int(info.min), self.dtype(self._type(type)))

    def isdtype(self, dtype: Any, kind: Any) -> bool:
        if isinstance(kind, tuple):
            return any(self.isdtype(dtype, one) for one in kind)
        found = self.backend.as_dtype(dtype)
        if not isinstance(kind, str):
            return found is self.backend.as_dtype(kind)
        if kind not in _KINDS:
            raise ValidationError(f"unknown kind {brief(kind)}. There are: {listing(_KINDS)}")
        return ("uint" if promotion.is_unsigned(found) else found.kind) in _KINDS[kind]

    def result_type(self, *arrays_and_dtypes: Any) -> Any:
        strong, weak = [], []
        for value in arrays_and_dtypes:
            if kind := promotion.kind_of_number(value):
                weak.append(kind)
            elif (array := self._tensor(value)) is not None and array.is_weak:
                weak.append(array.element_type.kind)
            else:
                strong.append(self._type(value))
        if not strong:
            raise ValidationError("xp.result_type needs at least one array or dtype")
        return self.dtype(promotion.common_type(strong, weak))

    def can_cast(self, from_: Any, to: Any, /) -> bool:
        source, target = self._type(from_), self._type(to)
        if source.kind != target.kind and (source.kind, target.kind) != ("float", "complex"):
            return False
        try:
            return promotion.common_type([source, target]) is target
        except ValidationError:
            return False

    def _type(self, value: Any) -> DType:
        """Of an array or a dtype."""
        array = self._tensor(value)
        return self.backend.as_dtype(value) if array is None else array.element_type

    def _limits(self, name: str, domain: promotion.Domain, value: Any) -> Any:
        dtype = self._type(value)
        if dtype.kind not in domain.kinds:
            raise ValidationError(f"xp.{name} takes {domain.title} dtypes, not {dtype}")
        return dtype.limits
