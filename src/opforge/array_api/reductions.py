"""Functions that combine or search the elements along some axes."""

from __future__ import annotations

from typing import Any

from opforge.array_api.array import Array, Size, product
from opforge.array_api.axes import distinct_axes, one_axis, only_axis, rank_of
from opforge.array_api.joining import Joining
from opforge.array_api.promotion import (
    ANYTHING,
    BITS,
    DEFAULTS,
    FLOATING,
    NUMERIC,
    REAL,
    REAL_FLOATING,
    Domain,
    is_narrow_float,
    is_unsigned,
)
from opforge.data.dtypes import BY_NAME, FLOAT32, INT64, DType
from opforge.errors import ValidationError


class Reductions(Joining):
    def sum(
        self, x: Any, /, *, axis: Any = None, dtype: Any = None, keepdims: bool = False
    ) -> Array:
        return self._total("sum", x, axis, dtype, keepdims)

    def prod(
        self, x: Any, /, *, axis: Any = None, dtype: Any = None, keepdims: bool = False
    ) -> Array:
        return self._total("prod", x, axis, dtype, keepdims)

    def mean(self, x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
        array = self._within("mean", FLOATING, x)
        means = [self._reduce("mean", part, axis, keepdims) for part in self._parts(array)]
        return self._call("complex", *means) if len(means) > 1 else means[0]

    def var(
        self, x: Any, /, *, axis: Any = None, correction: float = 0.0, keepdims: bool = False
    ) -> Array:
        def formula(x: Array) -> Array:
            return self._variance(x, axis, correction, keepdims)

        return self._widely("var", REAL_FLOATING, formula, self._array(x))

    def std(
        self, x: Any, /, *, axis: Any = None, correction: float = 0.0, keepdims: bool = False
    ) -> Array:
        def formula(x: Array) -> Array:
            return self.sqrt(self._variance(x, axis, correction, keepdims))

        return self._widely("std", REAL_FLOATING, formula, self._array(x))

    def max(self, x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
        return self._reduce("max", self._candidates("max", x, axis), axis, keepdims)

    def min(self, x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
        return self._reduce("min", self._candidates("min", x, axis), axis, keepdims)

    def all(self, x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
        return self._reduce("all", self._truth(x), axis, keepdims)

    def any(self, x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
        return self._reduce("any", self._truth(x), axis, keepdims)

    def count_nonzero(self, x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
        return self.sum(self._truth(x), axis=axis, keepdims=keepdims)

    def argmax(self, x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
        return self._locate("max", x, axis, keepdims)

    def argmin(self, x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
        return self._locate("min", x, axis, keepdims)

    def nonzero(self, x: Any, /) -> tuple[Array, ...]:
        truth = self._truth(x)
        if not truth.ndim:
            raise ValidationError(f"xp.nonzero needs an axis, and {truth} has none")
        return self.unstack(self.wrap(self.backend.coordinates(truth.raw)), axis=1)

    def isin(self, x1: Any, x2: Any, /, *, invert: bool = False) -> Array:
        x, members = self._promoted("isin", ANYTHING, x1, x2, may_be_weak=False)
        found = self.any(self.expand_dims(x, -1) == self.reshape(members, -1), axis=-1)
        return ~found if invert else found

    def cumulative_sum(
        self,
        x: Any,
        /,
        *,
        axis: int | None = None,
        dtype: Any = None,
        include_initial: bool = False,
    ) -> Array:
        return self._accumulate("sum", x, axis, dtype, 0 if include_initial else None)

    def cumulative_prod(
        self,
        x: Any,
        /,
        *,
        axis: int | None = None,
        dtype: Any = None,
        include_initial: bool = False,
    ) -> Array:
        return self._accumulate("prod", x, axis, dtype, 1 if include_initial else None)

    def diff(
        self, x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None
    ) -> Array:
        if n < 0:
            raise ValidationError(f"xp.diff got n={n}, which must not be negative")
        parts = [part for part in (prepend, x, append) if part is not None]
        array = self.concat(parts, axis=axis)
        for _ in range(n):
            array = self._between(array, axis, 1, None) - self._between(array, axis, None, -1)
        return array

    def _within(self, name: str, domain: Domain, x: Any) -> Array:
        return self._promoted(name, domain, self._array(x))[0]

    def _truth(self, x: Any) -> Array:
        return self._converted(self._array(x), DEFAULTS["bool"])

    def _terms(self, name: str, x: Any, dtype: Any) -> tuple[Array, DType]:
        """What to sum or multiply, and the result's dtype. By default, integers get 64 bits.

        Unsigned terms become int64, which wraps around alike and which every runtime can sum.
        """
        array = self._array(x)
        if dtype is None and array.element_type.kind in BITS.kinds:
            dtype = BY_NAME["uint64"] if is_unsigned(array.element_type) else INT64
        terms = self._within(name, NUMERIC, self.asarray(array, dtype=dtype))
        result = terms.element_type
        return self._converted(terms, INT64) if is_unsigned(result) else terms, result

    def _total(self, name: str, x: Any, axis: Any, dtype: Any, keepdims: bool) -> Array:
        terms, result = self._terms(name, x, dtype)
        return self._converted(self._reduce(name, terms, axis, keepdims), result)

    def _candidates(self, name: str, x: Any, axis: Any) -> Array:
        array = self._within(name, REAL, x)
        dims = array.known_dims
        if dims is not None and 0 in [dims[i] for i in _reduced_axes(array, axis)]:
            raise ValidationError(f"xp.{name} has no element to choose along an axis of {array}")
        return array

    def _reduce(self, name: str, x: Array, axis: Any, keepdims: bool) -> Array:
        if axis is None and x.known_dims is None and not keepdims:
            x = self.reshape(x, -1)
        axes = _reduced_axes(x, axis)
        return self.wrap(self.backend.reduce(name, x.raw, axes, bool(keepdims))) if axes else x

    def _variance(self, x: Array, axis: Any, correction: float, keepdims: bool) -> Array:
        squares = self.square(x - self.mean(x, axis=axis, keepdims=True))
        if not correction:
            return self.mean(squares, axis=axis, keepdims=keepdims)
        count = product(tuple(x.shape[i] for i in _reduced_axes(x, axis)))
        total = self.sum(squares, axis=axis, keepdims=keepdims)
        return self.divide(total, self._at_least(count - correction, 0))

    def _locate(self, extreme: str, x: Any, axis: int | None, keepdims: bool) -> Array:
        name, array = f"arg{extreme}", self._array(x)
        if axis is None:
            index = self._locate(extreme, self.reshape(array, -1), 0, False)
            return self.reshape(index, (1,) * array.ndim) if keepdims else index
        if array.element_type.kind == "bool":
            array = self._converted(array, BY_NAME["int32"])
        along = one_axis(axis, rank_of(array))
        array = self._candidates(name, array, along)
        if array.element_type.kind == "float":  # the first NaN wins, as in NumPy, PyTorch and JAX
            is_best = (array == self._reduce(extreme, array, along, True)) | self.isnan(array)
            return self._locate("max", is_best, along, keepdims)
        index = self.wrap(self.backend.locate(name, array.raw, along))
        return self.expand_dims(index, along) if keepdims else index

    def _accumulate(
        self, name: str, x: Any, axis: int | None, dtype: Any, initial: int | None
    ) -> Array:
        terms, result = self._terms(f"cumulative_{name}", x, dtype)
        along = only_axis(terms, axis, f"cumulative_{name}")
        if is_narrow_float(result):  # whose running sum would soon stop growing
            terms = self._converted(terms, FLOAT32)
        totals = self._converted(self.wrap(self.backend.accumulate(name, terms.raw, along)), result)
        if initial is None:
            return totals
        shape: list[Size] = list(terms.shape)
        shape[along] = 1
        return self.concat([self.full(shape, initial, dtype=result), totals], axis=along)


def _reduced_axes(x: Array, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else distinct_axes(axis, rank_of(x))
