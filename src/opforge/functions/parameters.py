"""Holds the arguments of a call to a function's parameters."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from opforge.core.handlers import dtype_of, is_data, shape_of
from opforge.core.operands import Operand
from opforge.data.dtypes import DType
from opforge.data.handles import Handle
from opforge.data.shapes import Shape, are_same
from opforge.errors import ValidationError
from opforge.graph.node import Value
from opforge.support.caching import remember
from opforge.support.messages import plural


class Sizes(dict[str, Any]):
    """What each named size of a function is to one caller, whose own names mean other things."""

    def adopt(self, shape: Shape) -> Shape:
        """A caller's shape, with a new name for each stand-in or symbol that it holds."""
        return Shape(shape.named_dims and list(map(self._as_number_or_name, shape.named_dims)))

    def _as_number_or_name(self, size: Any) -> Any:
        if size is None or type(size) is int:
            return size
        fresh = f"the caller's size {len(self)}"
        name = next((key for key, other in self.items() if are_same(size, other)), fresh)
        self[name] = size
        return name

    def translate(self, shape: Shape) -> Shape:
        if not shape.has_names:
            return shape
        return Shape(self.get(x) if isinstance(x, str) else x for x in shape.named_dims or ())


class Parameters:
    def __init__(self, owner: str, values: Sequence[Value]) -> None:
        self._owner, self._values = owner, values
        self._fitted: dict[Hashable, bool] = {}

    def match(self, dtypes: Sequence[DType], shapes: Sequence[Shape]) -> Sizes:
        self._require_count(len(dtypes))
        sizes = Sizes()
        for position, (dtype, shape) in enumerate(zip(dtypes, shapes, strict=True)):
            value = self._values[position]
            if dtype is not value.dtype or not value.shape.is_compatible_with(shape):
                raise self._misfit(position, f"but is {dtype}{shape}")
            pairs = zip(value.shape.named_dims or (), shape.named_dims or (), strict=False)
            for name, size in pairs:
                if isinstance(name, str):
                    known = sizes.get(name)
                    if not Shape([known]).is_compatible_with([size]):
                        raise self._misfit(position, f"with {name} = {known}, but is {shape}")
                    sizes[name] = size if known is None or type(size) is int else known
        return sizes

    def read(self, args: Sequence[Any]) -> list[Any]:
        """The checked arguments, which may be of any kind, with each literal as an array."""
        self._require_count(len(args))
        given, dtypes = list(args), []
        for position, (value, arg) in enumerate(zip(self._values, args, strict=True)):
            try:
                is_untyped = is_data(arg) and (operand := Operand.of(arg)).device is None
                given[position] = operand.to_array(value.dtype) if is_untyped else arg
                dtypes.append(value.dtype if is_untyped else dtype_of(arg))
            except ValidationError as error:
                raise ValidationError(f"argument {position} of {self._owner}: {error}") from None
        self.match(dtypes, list(map(shape_of, given)))
        return given

    def arrays(self, args: Sequence[Any]) -> list[Any]:
        """`read` for data, which comes out as a kernel would get it."""
        arrays = [Operand.of(arg).data for arg in self.read(args)]
        if all(map(_is_told_by_key, args, arrays)):
            remember(self._fitted, _key(args), True)
        return arrays

    def have_fitted(self, args: Sequence[Any]) -> bool:
        """Whether `arrays` has passed arguments like these as they were."""
        return _key(args) in self._fitted

    def _require_count(self, count: int) -> None:
        if count != len(self._values):
            wanted = plural(len(self._values), "argument")
            raise ValidationError(f"{self._owner} takes {wanted}, but got {count}")

    def _misfit(self, position: int, problem: str) -> ValidationError:
        value = self._values[position]
        return ValidationError(
            f"argument {position} of {self._owner} must be {value.dtype}{value.shape}, {problem}"
        )


def _key(args: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([(x.dtype, x.shape) if type(x) is np.ndarray else type(x) for x in args])


def _is_told_by_key(arg: Any, array: Any) -> bool:
    """Strings need a look at every item."""
    return arg is array and (isinstance(arg, Handle) or not arg.dtype.hasobject)
