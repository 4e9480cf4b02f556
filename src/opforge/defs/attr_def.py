"""The declaration of one attr."""

from __future__ import annotations

from typing import Any

from attrs import astuple, field, frozen

from opforge.data import dtypes
from opforge.data.dtypes import DType
from opforge.data.symbols import is_symbol
from opforge.defs import values
from opforge.defs.bounds import UNBOUNDED, Bound, Bounds
from opforge.defs.printing import format_choices, format_value
from opforge.defs.values import AttrKind
from opforge.errors import ValidationError
from opforge.support.messages import brief, listing, plural, suggest


@frozen
class AttrDef:
    """For a list, all but `length` and `default` describe each element."""

    name: str
    kind: AttrKind
    is_list: bool = False
    allowed: tuple[Any, ...] | None = None
    bounds: Bounds = UNBOUNDED
    int_type: DType = dtypes.INT64
    """The type whose range an int must fit."""
    length: Bounds = UNBOUNDED
    default: Any = field(default=None, eq=values.fingerprint, converter=values.freeze)
    """None if the attr is required or optional."""
    is_optional: bool = False
    """Whether it may be None, which is then its default."""
    doc: str = ""

    @property
    def has_default(self) -> bool:
        return self.default is not None or self.is_optional

    @property
    def type(self) -> str:
        """The attr's type as TensorFlow names it, such as `list(int)`."""
        return f"list({self.kind})" if self.is_list else self.kind

    @property
    def int_range(self) -> Bounds:
        limits = self.int_type.limits
        return Bounds(Bound(">=", int(limits.min)), Bound("<=", min(int(limits.max), 2**63 - 1)))

    def is_default(self, value: Any) -> bool:
        return self.has_default and values.fingerprint(value) == values.fingerprint(self.default)

    def convert(self, value: Any) -> Any:
        """Check a value against this declaration, and return it in its immutable form."""
        if value is None and self.is_optional:
            return None
        subject = f"attr {self.name}"
        if not self.is_list:
            return self.convert_element(value, subject)
        if not values.is_list(value):
            raise ValidationError(f"{subject} is {brief(value)}, but must be a {self.type}")
        if not self.length.admits(len(value)):
            raise ValidationError(
                f"{subject} has {plural(len(value), 'element')}, "
                f"but its length must be {self.length}"
            )
        return tuple(self.convert_element(item, f"{subject}[{i}]") for i, item in enumerate(value))

    def convert_element(self, value: object, subject: str) -> Any:
        element = values.convert(self.kind, value, subject)
        if self.allowed is None and is_symbol(element):
            return element  # its real value is checked on each run of the compiled program
        if self.allowed is not None and element not in self.allowed:
            hint = suggest(element, self.allowed) if self.kind == "string" else ""
            rule = f"one of {listing(map(brief, self.allowed))}{hint}"
        elif self.bounds and not self.bounds.admits(element):
            rule = str(self.bounds)
        elif self.kind == "int" and not self.int_range.admits(element):
            rule = f"an {self.int_type}, {self.int_range}"
        else:
            return element
        raise ValidationError(f"{subject} is {brief(element)}, but must be {rule}")

    @property
    def constraint(self) -> str:
        """The part of the spec between the name and the default."""
        if self.allowed is not None:
            text = format_choices(self.allowed)
        else:
            text = self.kind if self.int_type is dtypes.INT64 else self.int_type.name
        text = " ".join([text, *map(str, self.bounds)])
        return " ".join([f"list({text})", *map(str, self.length)]) if self.is_list else text

    def __str__(self) -> str:
        default = f" = {format_value(self.default)}" if self.has_default else ""
        return f"{self.name}: {self.constraint}{default}"

    def __reduce__(self) -> tuple[Any, ...]:
        return AttrDef, astuple(self, recurse=False)  # so that the default is frozen again
