"""The declaration of one input or output."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from attrs import frozen

from opforge.data.dtypes import DType
from opforge.defs.patterns import BATCH, Pattern, format_pattern
from opforge.errors import ValidationError
from opforge.support.records import Record

MAX_LIST_LENGTH = 2**20


@frozen(getstate_setstate=False)
class ArgDef(Record):
    name: str
    type: DType | str
    """A fixed type, or the name of a `type` or `list(type)` attr."""
    number_attr: str | None = None
    """The N of `N * T`."""
    is_ref: bool = False
    pattern: Pattern | None = None
    """For a list, the pattern of each element."""
    is_optional: bool = False
    """Of outputs, only a gradient op's can be. Each is absent with the input at its position."""
    doc: str = ""

    @property
    def type_attr(self) -> str | None:
        return self.type if isinstance(self.type, str) else None

    @property
    def attr_names(self) -> list[str]:
        """The attrs that give its type and its length."""
        return [name for name in (self.type_attr, self.number_attr) if name]

    @property
    def has_batch(self) -> bool:
        return BATCH in (self.pattern or ())

    def types(self, attrs: Mapping[str, Any]) -> DType | tuple[DType, ...]:
        """The arg's type under these attrs, or for a list the type of each element."""
        types: DType | tuple[DType, ...] = (
            attrs[self.type] if isinstance(self.type, str) else self.type
        )
        if self.number_attr is None or isinstance(types, tuple):
            return types
        length: int = attrs[self.number_attr]
        if type(length) is not int:
            raise ValidationError(
                f"attr {self.number_attr} is a symbol, but is the length of a list"
            )
        if length > MAX_LIST_LENGTH:
            raise ValidationError(
                f"attr {self.number_attr} is {length}, "
                f"but {self.name} may hold at most {MAX_LIST_LENGTH} tensors"
            )
        return (types,) * length

    @property
    def constraint(self) -> str:
        """The part of the spec after the name."""
        text = self.type if isinstance(self.type, str) else self.type.spec_name
        if self.number_attr:
            text = f"{self.number_attr} * {text}"
        if self.pattern is not None:
            text += format_pattern(self.pattern)
        return (f"Ref({text})" if self.is_ref else text) + "?" * self.is_optional

    def __str__(self) -> str:
        return f"{self.name}: {self.constraint}"
