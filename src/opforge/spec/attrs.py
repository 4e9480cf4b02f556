"""Gives meaning to the syntax of an attr spec."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from opforge.data import dtypes
from opforge.defs import naming, values
from opforge.defs.attr_def import AttrDef
from opforge.defs.bounds import Bound, Bounds
from opforge.defs.values import AttrKind
from opforge.spec import scalars
from opforge.spec.defaults import DefaultReader
from opforge.spec.syntax import Syntax
from opforge.support.messages import brief, suggest

_KINDS: dict[str, AttrKind] = {kind: kind for kind in values.KINDS} | dict.fromkeys(
    ("float32", "float64", "double"), "float"
)
_INT_TYPES = {dtype.name: dtype for dtype in dtypes.ALL if dtype.kind == "int"}
_CHOICE_KINDS: dict[str, AttrKind] = {"NAME": "type", "STRING": "string", "NUMBER": "int"}


def read_attr(syntax: Syntax) -> AttrDef:
    name, attr_type, default = syntax.children
    if fault := naming.attr_name_fault(name.text):
        raise name.fault(fault)
    head, *bounds = attr_type.children
    if head.kind == "container":
        attr = _read_list(name.text, head, bounds)
    else:
        attr = _read_element(name.text, head, bounds)
    if default and default.text == "None":
        return evolve(attr, is_optional=True)
    return evolve(attr, default=_read_default(attr, default)) if default else attr


def _read_list(name: str, container: Syntax, bounds: Sequence[Syntax]) -> AttrDef:
    word, element_type = container.children
    if word.text != "list":
        raise word.fault(f"only list takes a type in brackets{suggest(word.text, ['list'])}")
    head, *element_bounds = element_type.children
    if head.kind == "container":
        raise head.fault("a list cannot hold lists")
    length = _read_bounds("int", bounds)
    if any(bound.limit < 0 for bound in length) or length.greatest < 0:
        raise bounds[0].fault("a list's length cannot be negative")
    return evolve(_read_element(name, head, element_bounds), is_list=True, length=length)


def _read_element(name: str, head: Syntax, bounds: Sequence[Syntax]) -> AttrDef:
    if head.kind == "choices":
        attr = _read_choices(name, head.items)
    elif head.text in dtypes.CATEGORIES:
        attr = _read_choices(name, [head])
    elif head.text in _INT_TYPES:
        attr = AttrDef(name, "int", int_type=_INT_TYPES[head.text])
    elif head.text in _KINDS:
        attr = AttrDef(name, _KINDS[head.text])
    else:
        raise head.fault(f"unknown attr type {brief(head.text)}{_kind_hint(head.text)}")
    if not bounds:
        return attr
    if attr.kind not in ("int", "float") or attr.allowed:
        raise bounds[0].fault("only an int, a float or the length of a list can have bounds")
    limits = _read_bounds(attr.kind, bounds)
    if attr.kind == "int" and not (
        limits.least <= attr.int_range.greatest and limits.greatest >= attr.int_range.least
    ):
        raise bounds[0].fault(f"no {attr.int_type} is {limits}")
    return evolve(attr, bounds=limits)


def _kind_hint(word: str) -> str:
    if word == "list":
        return ". Say what it holds, as in list(int)"
    if word in dtypes.BY_NAME:
        return f". For an attr that must be this type, write {{{word}}}"
    return suggest(word, [*values.KINDS, *dtypes.CATEGORIES])


def _read_choices(name: str, items: Sequence[Syntax]) -> AttrDef:
    attr = AttrDef(name, _CHOICE_KINDS[items[0].kind])
    choices: list[Any] = []
    for item in items:
        if item.kind != items[0].kind:
            raise item.fault("a set holds types, strings or ints, but not a mixture")
        if item.text in dtypes.CATEGORIES:
            choices += dtypes.CATEGORIES[item.text]
        elif attr.kind == "type":
            choices.append(scalars.read_type(item, *dtypes.CATEGORIES))
        else:
            with item.blamed():
                choices.append(attr.convert(DefaultReader().read(attr.kind, item)))
    return evolve(attr, allowed=tuple(dict.fromkeys(choices)))


def _read_bounds(kind: AttrKind, syntaxes: Sequence[Syntax]) -> Bounds:
    sides: dict[str, Bound] = {}
    for syntax in syntaxes:
        comparison, limit = syntax.children
        side = "lower" if comparison.text.startswith(">") else "upper"
        if side in sides:
            raise syntax.fault(f"there is already a bound on this side, {sides[side]}")
        value = scalars.read_int(limit) if kind == "int" else scalars.read_float(limit)
        if kind == "int" and not -(2**63) <= value < 2**63:
            raise limit.fault("a bound must fit an int64")
        sides[side] = Bound(comparison.text, value)
        bounds = Bounds(**sides)
        if not (bounds.admits(bounds.least) and bounds.admits(bounds.greatest)):
            raise syntax.fault(f"no {kind} is {bounds}")
    return Bounds(**sides)


def _read_default(attr: AttrDef, syntax: Syntax) -> Any:
    reader = DefaultReader()

    def read_element(item: Syntax) -> Any:
        with item.blamed():
            return attr.convert_element(reader.read(attr.kind, item), "the default")

    if not attr.is_list:
        return read_element(syntax)
    syntax.expect("a list in square brackets", "sequence")
    with syntax.blamed():
        return attr.convert([read_element(item) for item in syntax.items])
