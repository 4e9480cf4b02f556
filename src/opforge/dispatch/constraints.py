"""The attr values that a kernel is registered for."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Any

from attrs import frozen

from opforge.data import dtypes
from opforge.defs.attr_def import AttrDef
from opforge.defs.op_def import OpDef
from opforge.defs.printing import format_choices
from opforge.defs.values import is_list
from opforge.errors import RegistrationError, ValidationError


@frozen
class Constraints:
    choices: Mapping[str, tuple[Any, ...]]
    """For each constrained attr, the values that it may have."""

    @staticmethod
    def read(op_def: OpDef, where: Mapping[str, Any]) -> Constraints:
        try:
            choices = {name: _choices(op_def.attr(name), where[name]) for name in where}
        except ValidationError as error:
            raise RegistrationError(
                f"no call could meet the kernel's constraint: {error}"
            ) from None
        # The type of an absent input suits any kernel, as that of an empty list does.
        for name in choices.keys() & op_def.nullable_attrs & op_def.inferred_attrs:
            choices[name] = tuple(dict.fromkeys([*choices[name], None]))
        return Constraints(choices)

    def unmet(self, attrs: Mapping[str, Any]) -> list[str]:
        """The attrs that do not fit. For a list of types, every element must."""
        return [
            name
            for name, choices in self.choices.items()
            if not all(value in choices for value in _as_tuple(attrs[name]))
        ]

    def narrowing(self, op_def: OpDef) -> dict[str, frozenset[Any]]:
        """The choices, but for those that allow every value that their attr can have."""
        sets = {name: frozenset(choices) for name, choices in self.choices.items()}
        return {name: x for name, x in sets.items() if x != frozenset(_possible(op_def, name))}

    def within(self, other: Constraints, op_def: OpDef) -> bool:
        """Whether every call that meets these constraints meets the other's too."""
        return all(
            name in self.choices and theirs.issuperset(self.choices[name])
            for name, theirs in other.narrowing(op_def).items()
        )

    def describe(self, op_def: OpDef) -> str:
        parts = [f"{name} in {format_choices(choices)}" for name, choices in self.choices.items()]
        free = [f"any {attr.name}" for attr in op_def.attrs if attr.kind == "type"]
        return ", ".join(parts or free) or "any attrs"


def _possible(op_def: OpDef, name: str) -> tuple[Any, ...]:
    """Every value that an attr can have, or none if they cannot be listed."""
    attr = op_def.attr(name)
    values = (False, True) if attr.kind == "bool" else attr.allowed or ()
    return (*values, None) if values and name in op_def.nullable_attrs else values


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _choices(attr: AttrDef, given: Any) -> tuple[Any, ...]:
    if attr.type not in ("type", "list(type)", "string", "int", "bool"):
        raise RegistrationError(
            f"attr {attr.name} is declared as {attr.type}, "
            "but a kernel is chosen only by types, strings, ints and bools"
        )
    choices: list[Any] = []
    for item in given if is_list(given) or isinstance(given, Set) else [given]:
        if item is None and attr.is_optional:
            choices.append(None)
        elif attr.kind == "type" and isinstance(item, str) and item in dtypes.CATEGORIES:
            choices += [d for d in dtypes.CATEGORIES[item] if d in (attr.allowed or dtypes.ALL)]
        else:
            choices.append(attr.convert_element(item, f"attr {attr.name}"))
    if not choices:
        raise ValidationError(f"it leaves no value for attr {attr.name}")
    return tuple(dict.fromkeys(choices))
