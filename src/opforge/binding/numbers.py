"""An op's *numbers*: the int and float attrs that only kernels read, such as a learning rate.

Binding does no more than check their bounds, so calls that differ only in them share all else.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opforge.binding.rules import Rule
from opforge.binding.signature import MISSING
from opforge.defs.attr_def import AttrDef
from opforge.defs.naming import parameter_name
from opforge.defs.op_def import OpDef
from opforge.defs.patterns import names_in
from opforge.defs.values import has_symbols
from opforge.errors import ValidationError
from opforge.support.codegen import Function


def number_readers(op_def: OpDef, rules: Sequence[Rule]) -> dict[str, Function]:
    """For each of them, a function from what a caller passes to what a kernel gets."""
    patterns = [arg.pattern or () for arg in (*op_def.inputs, *op_def.results)]
    sizes = {name for pattern in patterns for name in names_in(*pattern)}
    in_rules = {keyword for rule in rules for keyword in rule.keywords}
    return {
        attr.name: _reader(op_def, attr)
        for attr in op_def.attrs
        if attr.type in ("int", "float") and attr.name in op_def.free_attrs
        if attr.name not in sizes and parameter_name(attr.name) not in in_rules
    }


def _reader(op_def: OpDef, attr: AttrDef) -> Function:
    number = int if attr.kind == "int" else float
    limits = [attr.bounds, attr.int_range] if number is int else [attr.bounds]
    least, greatest = max(x.least for x in limits), min(x.greatest for x in limits)
    has_default, default = attr.has_default, attr.default

    def read(value: Any) -> Any:
        if type(value) is number and least <= value <= greatest:
            return value
        if value is MISSING:
            return default if has_default else op_def.require([attr.name])
        return require_real(attr.name, attr.convert(value))

    return read


def require_real(name: str, value: Any) -> Any:
    if has_symbols(value):
        raise ValidationError(f"attr {name} is a symbol, but a kernel needs its value")
    return value
