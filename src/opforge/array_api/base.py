"""What every family of functions builds on: turning arguments into arrays of one dtype."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from opforge.array_api import promotion
from opforge.array_api.array import Array, Size, unwrapped
from opforge.array_api.axes import as_tuple, known
from opforge.array_api.backend import Backend, Raw
from opforge.array_api.promotion import ANYTHING, AS_IN_PYTHON, DEFAULTS, Domain, kind_of_number
from opforge.data import dtypes
from opforge.data.dtypes import INT64, DType
from opforge.errors import ValidationError
from opforge.support.messages import brief


class Base:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def wrap(self, raw: Raw) -> Array:
        """The Array for one of the back end's values."""
        return self._wrap(raw, False)

    def unwrap(self, value: Any) -> Any:
        """The reverse. Anything but an Array stays as it is."""
        return unwrapped(value)

    def dtype(self, dtype: DType) -> Any:
        """This namespace's name for a dtype."""
        return self.backend.native_dtype(dtype)

    def asarray(
        self, obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
    ) -> Array:
        wanted = None if dtype is None else self.backend.as_dtype(dtype)
        if isinstance(obj, list | tuple) and self._holds_tensors(obj):
            items = obj if dtype is None else [self.asarray(item, dtype=dtype) for item in obj]
            items = [self.asarray(x) if isinstance(x, list | tuple) else x for x in items]
            parts = self._promoted("asarray", ANYTHING, *items, may_be_weak=False)
            return self.wrap(self.backend.stack([part.raw for part in parts], 0))
        if (array := self._tensor(obj)) is None:
            return self._constant(obj, wanted or _natural_type(obj))
        natural = DEFAULTS[array.element_type.kind] if array.is_weak else array.element_type
        return self._converted(array, wanted or natural)

    def astype(self, x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
        return self.asarray(x if isinstance(x, Array) else self._operand(x), dtype=dtype)

    def _wrap(self: Any, raw: Raw, is_weak: bool) -> Array:
        array: Array = self.backend.array_type(self, raw, is_weak)
        return array

    def _shaped(self, raw: Raw, shape: Sequence[Size], given: Sequence[Any]) -> Array:
        """A result of this shape, which inference finds only if all that was `given` is known."""
        if any(isinstance(size, Array) for size in given):
            raw = self.backend.with_dims(raw, known(shape))
        return self.wrap(raw)

    def _array(self, x: Any) -> Array:
        return x if isinstance(x, Array) and not x.is_weak else self.asarray(x)

    def _tensor(self, value: Any) -> Array | None:
        if isinstance(value, Array):
            return value
        raw = self.backend.adopt(value)
        return None if raw is None else self.wrap(raw)

    def _holds_tensors(self, value: Any) -> bool:
        if isinstance(value, list | tuple):
            return any(map(self._holds_tensors, value))
        return not kind_of_number(value) and self._tensor(value) is not None

    def _constant(self, value: Any, dtype: DType, is_weak: bool = False) -> Array:
        try:
            with np.errstate(over="ignore"):  # a float that is too large becomes inf
                data = np.array(value, dtype.numpy)
        except OverflowError:
            raise ValidationError(f"{brief(value)} does not fit {dtype}") from None
        return self._wrap(self.backend.constant(data, dtype), is_weak)

    def _converted(self, x: Any, dtype: DType, is_weak: bool = False) -> Array:
        """Of an Array or a Python number."""
        if not isinstance(x, Array):
            return self._constant(x, dtype, is_weak)
        if x.element_type is dtype:
            return x if x.is_weak == is_weak else self._wrap(x.raw, is_weak)
        if x.element_type.kind != "complex" or dtype.kind == "complex":
            return self._wrap(self.backend.cast(x.raw, dtype), is_weak)
        if dtype.kind == "bool":
            return self._converted(x != 0, dtype, is_weak)
        raise ValidationError(f"{x.element_type} cannot become {dtype}. Take xp.real or xp.abs")

    def _operand(self, value: Any) -> Any:
        """An Array or a Python number. NumPy's scalars count as numbers, as in PyTorch."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, Array) or kind_of_number(value):
            return value
        if isinstance(value, np.ndarray | str | bytes):
            return self.asarray(value)
        if (array := self._tensor(value)) is None:
            raise ValidationError(f"expected an array or a number, not {brief(value)}")
        return array

    def _common_type(self, operands: Sequence[Any], may_be_weak: bool) -> tuple[DType, bool]:
        """The dtype of a result, and whether that is weak."""
        strong, weak = [], []
        for x in operands:
            if isinstance(x, Array) and not x.is_weak:
                strong.append(x.element_type)
            else:
                weak.append(kind_of_number(x) or x.element_type.kind)
        if strong:
            return promotion.common_type(strong, weak), False
        return (AS_IN_PYTHON if may_be_weak else DEFAULTS)[
            promotion.highest_kind(weak)
        ], may_be_weak

    def _promoted(
        self, name: str, domain: Domain, *values: Any, may_be_weak: bool = True
    ) -> list[Array]:
        """The arguments of the function `name`, in the dtype that it computes in."""
        if _agree(values, domain):
            return list(values)
        operands = [self._operand(value) for value in values]
        dtype, is_weak = self._common_type(operands, may_be_weak)
        dtype = promotion.within(domain, dtype, name, is_weak=is_weak)
        return [self._converted(x, dtype, is_weak) for x in operands]

    def _call(self, name: str, *arrays: Array) -> Array:
        """One of the back end's elementwise functions."""
        if name not in self.backend.functions:
            raise self.backend.refusal(f"xp.{name} of {arrays[0].element_type}")
        raw = self.backend.functions[name](*[x.raw for x in arrays])
        return self._wrap(raw, all(x.is_weak for x in arrays))

    def _size(self, value: Any) -> Size:
        """A size, an index or a count. It is an int wherever its value is at hand."""
        if isinstance(value, int | np.integer) or (array := self._tensor(value)) is None:
            return operator.index(value)
        if array.element_type.kind != "int" or array.known_dims not in ((), None):
            raise ValidationError(f"a size or an index must be an integer, not {array}")
        data = None if array.is_weak else self.backend.data_of(array.raw)
        return self._converted(array, INT64, is_weak=True) if data is None else int(data)

    def _sizes(self, values: Any) -> tuple[Size, ...]:
        if (tensor := self._tensor(values)) is not None:
            data = None if tensor.is_weak else self.backend.data_of(tensor.raw)
            values = tensor if data is None else data
        return tuple(map(self._size, as_tuple(values)))


def _agree(values: Sequence[Any], domain: Domain) -> bool:
    """Whether they need no conversion, which is the usual case and should be quick."""
    for x in values:
        if not isinstance(x, Array) or x.is_weak or x.element_type is not values[0].element_type:
            return False
    return values[0].element_type.kind in domain.kinds


def _natural_type(value: Any) -> DType:
    """NumPy's data keeps its dtype, and Python's gets the default of its kind."""
    found = dtypes.from_numpy(np.asarray(value).dtype)
    if found is None or (found.kind == "string" and not _is_text(value)):
        raise ValidationError(f"xp.asarray cannot make an array of {brief(value)}")
    return found if isinstance(value, np.ndarray | np.generic) else DEFAULTS.get(found.kind, found)


def _is_text(value: Any) -> bool:
    return all(isinstance(item, str | bytes) for item in np.asarray(value, object).flat)
