"""What a derivative rule gets in the place of a value that the op does not save."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from opforge.binding.binder import Binding, Dims
from opforge.core import handlers, tentative
from opforge.core.call import BoundCall, Call
from opforge.core.handlers import HANDLERS, Blank, Handler, Prepared, handler_of
from opforge.data import operators
from opforge.data.dtypes import DType
from opforge.data.libraries import Library
from opforge.data.operators import Operators
from opforge.data.shapes import Shape
from opforge.defs.layout import Layout
from opforge.defs.op_def import OpDef
from opforge.errors import ValidationError

_OF_SHAPES = {np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.shape, np.ndim, np.size}


class NotSavedError(ValidationError, AttributeError):
    """Also an AttributeError, since libraries probe an object for attributes."""


class Source(NamedTuple):
    op: str
    arg: str
    dtype: DType


class Unsaved(Operators):
    """It has the value's dtype and shape, and any use of its data is an error."""

    __slots__ = ("blank", "dims", "dtype", "place", "source")

    def __init__(self, value: Any, source: Source, is_outline: bool = False) -> None:
        handler = HANDLERS[type(value)]
        blank, dims = handler.blank(value), handler.dims_of(value)
        self.source, self.dtype, self.place = source, source.dtype, handler.placement_of(value)
        self.blank: Blank = (lambda change: blank(change - 1)) if is_outline else blank
        self.dims: Dims = dims and dims[:-1] if is_outline else dims

    @property
    def shape(self) -> Any:
        if (self.dims is None or None in self.dims) and tentative.refuses_unknowns():
            return tentative.GuardedShape(self.dims)
        return Shape(self.dims) if self.dims is None or str in map(type, self.dims) else self.dims

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return int(self.shape[0])

    def refuse(self, *args: object, **keywords: object) -> NoReturn:
        raise NotSavedError(
            f"a derivative rule uses the data of {self.source.arg!r}, which the op does not save. "
            f"Add {self.source.arg!r} to its .saves(...)"
        ).blame(self.source.op)

    __array__ = __bool__ = __float__ = __int__ = __index__ = __iter__ = _in_numpy = refuse
    __eq__ = __ne__ = __getattr__ = refuse
    __hash__ = object.__hash__

    def __array_function__(
        self, function: Callable[..., Any], _: Any, args: Any, keywords: Any
    ) -> Any:
        if function not in _OF_SHAPES or args[0] is not self:
            self.refuse()
        return function(self.blank(0), *args[1:], **keywords)

    def __repr__(self) -> str:
        return f"<unsaved {self.source.arg} {self.dtype}{Shape(self.dims)}>"


def is_saved(op_def: OpDef, name: str) -> bool:
    """Residuals always are."""
    is_residual = any(arg.name == name for arg in op_def.residuals)
    return op_def.saves is None or name in op_def.saves or is_residual


def kept(binding: Binding, inputs: Sequence[Any], outputs: Sequence[Any]) -> tuple[Any, Any]:
    """The rows of a call, with an Unsaved in the place of each value that the op does not save."""
    if binding.op_def.saves is None:
        return inputs, outputs
    rows = [*inputs], [*outputs]
    for row, position, source in binding.memo.get(_dropped) or _dropped(binding):
        if type(value := rows[row][position]) is not Unsaved:
            rows[row][position] = Unsaved(value, source)
    return rows


def as_outlines(values: Sequence[Any]) -> list[Any]:
    """Tensors that ops and compilers can carry. See `handlers.outlined`."""
    return [value.blank(1) if type(value) is Unsaved else value for value in values]


def from_outlines(
    binding: Binding, inputs: Sequence[Any], outputs: Sequence[Any]
) -> tuple[list[Any], list[Any]]:
    """The reverse of `as_outlines`, for rows from `kept`."""
    rows = [*inputs], [*outputs]
    for row, position, source in _dropped(binding):
        rows[row][position] = Unsaved(rows[row][position], source, is_outline=True)
    return rows


def _dropped(binding: Binding) -> list[tuple[int, int, Source]]:
    """For each tensor that is not saved: its row, its position there, and what it is."""
    if _dropped not in binding.memo:
        rows: list[tuple[Layout, Sequence[DType]]]
        rows = [(binding.inputs, binding.input_types), (binding.outputs, binding.output_types)]
        binding.memo[_dropped] = [
            (row, position, Source(binding.op_def.name, arg.name, dtype))
            for row, (layout, types) in enumerate(rows)
            for position, ((_, arg), dtype) in enumerate(zip(layout.slots, types, strict=True))
            if not is_saved(binding.op_def, arg.name) and dtype.kind != "opaque"
        ]
    return binding.memo[_dropped]  # type: ignore[no-any-return]


class _UnsavedHandler(Handler):
    """It takes only the ops that read no data, such as ZerosLike."""

    precedence = 4

    def bind(self, call: Call) -> BoundCall:
        if call.op not in operators.filling(operators.READING_NO_DATA):
            next(value for value in call.inputs if type(value) is Unsaved).refuse()
        return super().bind(call)

    def prepare(self, call: BoundCall, inputs: Sequence[Any]) -> Prepared:
        return lambda value: handlers.repeat(call, [value.blank(0)])

    def dtype_of(self, value: Unsaved) -> DType:
        return value.dtype

    def dims_of(self, value: Unsaved) -> Dims:
        return value.dims

    def blank(self, value: Unsaved) -> Blank:
        return value.blank

    def zeros_like(self, value: Unsaved) -> Any:
        return handler_of(blank := value.blank(0)).zeros_like(blank)

    def placement_of(self, value: Unsaved) -> Library | None:
        return value.place


HANDLER = _UnsavedHandler()
