"""Functions that make arrays. They ignore `device`, and leave placing to the back end."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opforge.array_api.array import Array, Size, unwrapped
from opforge.array_api.promotion import AS_IN_PYTHON, DEFAULTS
from opforge.array_api.reshaping import Reshaping
from opforge.data.dtypes import INT64
from opforge.errors import ValidationError
from opforge.support.messages import brief


class Creation(Reshaping):
    def full(self, shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Array:
        return self.broadcast_to(self.asarray(fill_value, dtype=dtype), shape)

    def zeros(self, shape: Any, *, dtype: Any = None, device: Any = None) -> Array:
        return self.broadcast_to(self._zero(dtype), shape)

    def ones(self, shape: Any, *, dtype: Any = None, device: Any = None) -> Array:
        return self.full(shape, 1.0, dtype=dtype)

    def full_like(
        self, x: Any, /, fill_value: Any, *, dtype: Any = None, device: Any = None
    ) -> Array:
        array = self._array(x)
        value = self.asarray(fill_value, dtype=array.dtype if dtype is None else dtype)
        if array.known_dims is None:
            return self.where(self.ones_like(array, dtype=DEFAULTS["bool"]), value, value)
        return self.broadcast_to(value, array.shape)

    def zeros_like(self, x: Any, /, *, dtype: Any = None, device: Any = None) -> Array:
        return self._like("zeros_like", x, dtype)

    def ones_like(self, x: Any, /, *, dtype: Any = None, device: Any = None) -> Array:
        return self._like("ones_like", x, dtype)

    empty, empty_like = zeros, zeros_like

    def arange(
        self,
        start: Any,
        /,
        stop: Any = None,
        step: Any = 1,
        *,
        dtype: Any = None,
        device: Any = None,
    ) -> Array:
        bounds = (0, start, step) if stop is None else (start, stop, step)
        start, stop, step = map(self._number, bounds)
        if _is(step, 0):
            raise ValidationError("the step of xp.arange must not be 0")
        count = self._steps(stop if _is(start, 0) else stop - start, step)
        values = self._positions(self._at_least(count, 0))
        values = values if _is(step, 1) else values * step
        values = values if _is(start, 0) else values + start
        natural, _ = self._common_type([start, stop, step], may_be_weak=False)
        return self.asarray(values, dtype=natural if dtype is None else dtype)

    def linspace(
        self,
        start: Any,
        stop: Any,
        /,
        num: Any,
        *,
        dtype: Any = None,
        device: Any = None,
        endpoint: bool = True,
    ) -> Array:
        start, stop, count = self._number(start), self._number(stop), self._size(num)
        positions = self._positions(count)
        intervals = self._at_least(count - 1 if endpoint else count, 1)
        values = start + positions * ((stop - start) / intervals)
        return self.asarray(self.where(positions == intervals, stop, values), dtype=dtype)

    def eye(
        self,
        n_rows: Any,
        n_cols: Any = None,
        /,
        *,
        k: Any = 0,
        dtype: Any = None,
        device: Any = None,
    ) -> Array:
        offsets = self._diagonals(n_rows, n_rows if n_cols is None else n_cols)
        return self.asarray(offsets == k, dtype=DEFAULTS["float"] if dtype is None else dtype)

    def tril(self, x: Any, /, *, k: Any = 0) -> Array:
        array = self._matrices("tril", x)
        return self.where(self._diagonals(*array.shape[-2:]) <= k, array, self._zero(array.dtype))

    def triu(self, x: Any, /, *, k: Any = 0) -> Array:
        array = self._matrices("triu", x)
        return self.where(self._diagonals(*array.shape[-2:]) >= k, array, self._zero(array.dtype))

    def meshgrid(self, *arrays: Any, indexing: str = "xy") -> tuple[Array, ...]:
        if indexing not in ("xy", "ij"):
            raise ValidationError(f"indexing is {brief(indexing)}, but must be 'xy' or 'ij'")
        axes = list(range(len(arrays)))
        if indexing == "xy":
            axes[:2] = axes[:2][::-1]
        lines = [self._along(x, axis, len(axes)) for x, axis in zip(arrays, axes, strict=True)]
        return self.broadcast_arrays(*lines)

    def _like(self, name: str, x: Any, dtype: Any) -> Array:
        filled = self._call(name, self._array(x))
        return filled if dtype is None else self.asarray(self._parts(filled)[0], dtype=dtype)

    def _zero(self, dtype: Any) -> Array:
        found = DEFAULTS["float"] if dtype is None else self.backend.as_dtype(dtype)
        return self._constant(b"" if found.kind == "string" else np.zeros((), found.numpy), found)

    def _number(self, value: Any) -> Any:
        """A Python number, or a weak array. So a range is computed in full precision."""
        number = self._operand(value)
        if not isinstance(number, Array):
            return number
        return self._converted(number, AS_IN_PYTHON[number.element_type.kind], is_weak=True)

    def _steps(self, span: Any, step: Any) -> Size:
        """How many it takes to cover `span`. It is negative if they lead away."""
        if self._common_type([span, step], may_be_weak=True)[0].kind == "int":
            steps: Size = span if _is(step, 1) else -(-span // step)
            return steps
        ratio = span / step
        if isinstance(ratio, Array):
            return self._converted(self.ceil(ratio), INT64, is_weak=True)
        return math.ceil(float(ratio))

    def _positions(self, count: Size) -> Array:
        """`0, 1, ..., count - 1`. They are weak, like Python's ints."""
        return self._wrap(self.backend.count_up(unwrapped(count)), True)

    def _diagonals(self, rows: Any, columns: Any) -> Array:
        """For each element of a matrix, how far it lies above the main diagonal."""
        down, across = (self._positions(self._size(size)) for size in (rows, columns))
        return across - self.expand_dims(down, 1)

    def _along(self, vector: Any, axis: int, rank: int) -> Array:
        """A vector that lies along one of several axes."""
        array = self._array(vector)
        if array.ndim != 1:
            raise ValidationError(f"expected a vector, not {array}")
        return self.reshape(array, [array.shape[0] if i == axis else 1 for i in range(rank)])

    def _matrices(self, name: str, x: Any) -> Array:
        array = self._array(x)
        if array.ndim < 2:
            raise ValidationError(f"xp.{name} needs two axes or more, not {array}")
        return array


def _is(value: Any, number: int) -> bool:
    return not isinstance(value, Array) and bool(value == number)
