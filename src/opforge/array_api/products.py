"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opforge.array_api.array import Array, product
from opforge.array_api.axes import differ, distinct_axes
from opforge.array_api.promotion import NUMERIC
from opforge.array_api.reductions import Reductions
from opforge.data.dtypes import INT64
from opforge.errors import ValidationError


class Products(Reductions):
    def matmul(self, x1: Any, x2: Any, /) -> Array:
        x, y = self._promoted("matmul", NUMERIC, x1, x2)
        if not (x.ndim and y.ndim):
            raise ValidationError(f"xp.matmul needs arrays with an axis, not {x} and {y}")
        _check_contraction("matmul", x, [-1], y, [max(y.ndim - 2, 0)])
        if x.ndim == 1:
            return self.squeeze(self.matmul(self.expand_dims(x, 0), y), -min(y.ndim, 2))
        if y.ndim == 1:
            return self.squeeze(self.matmul(x, self.expand_dims(y, 1)), -1)
        dtype = x.element_type
        if dtype.kind == "int" and dtype.name not in ("int32", "int64"):  # it wraps around alike
            x, y = self._converted(x, INT64), self._converted(y, INT64)
        return self._converted(self.wrap(self.backend.matmul(x.raw, y.raw)), dtype)

    def vecdot(self, x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
        x, y = (self.moveaxis(z, axis, -1) for z in self._promoted("vecdot", NUMERIC, x1, x2))
        _check_contraction("vecdot", x, [-1], y, [-1])
        return self.sum(self.conj(x) * y, axis=-1, dtype=x.dtype)

    def tensordot(self, x1: Any, x2: Any, /, *, axes: Any = 2) -> Array:
        x, y = self._promoted("tensordot", NUMERIC, x1, x2, may_be_weak=False)
        if not isinstance(axes, Sequence):
            if axes < 0:
                raise ValidationError(f"xp.tensordot got axes={axes}, which must not be negative")
            axes = range(-axes, 0), range(axes)
        x_axes, y_axes = distinct_axes(axes[0], x.ndim), distinct_axes(axes[1], y.ndim)
        _check_contraction("tensordot", x, x_axes, y, y_axes)
        x = self.moveaxis(x, x_axes, range(-len(x_axes), 0))
        y = self.moveaxis(y, y_axes, range(len(y_axes)))
        kept = x.ndim - len(x_axes)
        rows, columns = x.shape[:kept], y.shape[len(y_axes) :]
        left = self.reshape(x, (product(rows), product(x.shape[kept:])))
        right = self.reshape(y, (product(y.shape[: len(y_axes)]), product(columns)))
        return self.reshape(left @ right, rows + columns)


def _check_contraction(
    name: str, x: Array, x_axes: Sequence[int], y: Array, y_axes: Sequence[int]
) -> None:
    pairs = zip(x_axes, y_axes, strict=False)
    if len(x_axes) != len(y_axes) or any(differ(x.shape[i], y.shape[j]) for i, j in pairs):
        raise ValidationError(
            f"xp.{name}: the axes {list(x_axes)} of {x} do not match the axes {list(y_axes)} of {y}"
        )
