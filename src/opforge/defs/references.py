"""Checks that the attrs and args of one op make sense together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from attrs import evolve

from opforge.data import dtypes
from opforge.defs import naming
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.bounds import Bound
from opforge.defs.patterns import BATCH, Arithmetic, names_in
from opforge.errors import SpecError, ValidationError
from opforge.support.messages import suggest


class CrossReferenceError(SpecError):
    """A fault in one record, which only the others show. `word` is the part to point at."""

    def __init__(self, problem: str, record: AttrDef | ArgDef, word: str | None = None) -> None:
        super().__init__(problem)
        self.record, self.word = record, word


def check_references(
    attrs: Sequence[AttrDef], inputs: Sequence[ArgDef], outputs: Sequence[ArgDef]
) -> tuple[AttrDef, ...]:
    """Return the attrs, with the minimum of 1 that the length of a list arg has by default."""
    _check_distinct([*attrs, *inputs, *outputs], str)
    _check_distinct([*attrs, *inputs], naming.parameter_name)
    _check_distinct(outputs, naming.field_name)
    by_name = {attr.name: attr for attr in attrs}
    for arg in (*inputs, *outputs):
        if counter := _length_attr(arg, by_name):
            by_name[counter.name] = _with_minimum(counter, arg)
    _check_patterns(by_name, inputs, outputs)
    for declared in attrs:
        attr = by_name[declared.name]
        try:
            if attr.has_default and attr is not declared:
                attr.convert(attr.default)
        except ValidationError as error:
            problem = f"{error}, as it is the length of a list. Write '>= 0' to allow an empty one"
            raise CrossReferenceError(problem, declared) from None
    return tuple(by_name.values())


def _check_distinct(records: Iterable[AttrDef | ArgDef], spell: Callable[[str], str]) -> None:
    seen: dict[str, str] = {}
    for record in records:
        spelling = spell(record.name)
        if spelling in seen:
            problem = f"the name {record.name!r} is declared twice"
            if seen[spelling] != record.name:
                problem = f"{seen[spelling]!r} and {record.name!r} are both {spelling!r} in Python"
            raise CrossReferenceError(problem, record)
        seen[spelling] = record.name


def _length_attr(arg: ArgDef, attrs: dict[str, AttrDef]) -> AttrDef | None:
    """Check what an arg refers to, and return the attr that gives its length, if it is a list."""
    type_attr = None
    if arg.type_attr:
        type_attr = attrs.get(arg.type_attr)
        if type_attr is None:
            problem = dtypes.unknown_type(arg.type_attr, *attrs).replace("type", "type or attr", 1)
            raise CrossReferenceError(problem, arg, arg.type_attr)
        if type_attr.kind != "type" or (type_attr.is_list and arg.number_attr):
            wanted = "a type" if arg.number_attr else "a type or a list(type)"
            problem = f"attr {type_attr.name} is declared as {type_attr.type}, but must be {wanted}"
            raise CrossReferenceError(problem, arg, arg.type_attr)
    if arg.number_attr is None:
        return type_attr if type_attr and type_attr.is_list else None
    counter = attrs.get(arg.number_attr)
    if counter is None or counter.type != "int":
        ints = [attr.name for attr in attrs.values() if attr.type == "int"]
        problem = f"the length {arg.number_attr!r} must be an int attr"
        raise CrossReferenceError(problem + suggest(arg.number_attr, ints), arg, arg.number_attr)
    return counter


def _with_minimum(attr: AttrDef, arg: ArgDef) -> AttrDef:
    bounds = attr.length if attr.is_list else attr.bounds
    if attr.allowed and not attr.is_list:
        least = min(attr.allowed)
    elif bounds.lower:
        least = bounds.least
    elif bounds.greatest < 1:
        least = -1
    else:
        bounds = evolve(bounds, lower=Bound(">=", 1))
        return evolve(attr, length=bounds) if attr.is_list else evolve(attr, bounds=bounds)
    if least < 0:
        problem = f"attr {attr.name} is the length of {arg.name}, so it needs a minimum >= 0"
        raise CrossReferenceError(problem, attr)
    return attr


def _check_patterns(
    attrs: dict[str, AttrDef], inputs: Sequence[ArgDef], outputs: Sequence[ArgDef]
) -> None:
    for arg in inputs:
        for dim in arg.pattern or ():
            if isinstance(dim, Arithmetic):
                problem = "only an output's sizes may be calculated; name this one, and check it"
                raise CrossReferenceError(f"{problem} in .check()", arg, dim.symbol)
    bound = {name for arg in inputs for name in names_in(*arg.pattern or ())}
    for arg in (*inputs, *outputs):
        for name in names_in(*arg.pattern or ()):
            if name in attrs:
                if attrs[name].type != "int":
                    problem = f"attr {name} is declared as {attrs[name].type}, but a size is an int"
                    raise CrossReferenceError(problem, arg, name)
            elif name not in bound:
                hint = suggest(name, [*bound, *attrs]) or ". Write '_' if it depends on the data"
                problem = f"no input or int attr gives the size {name!r}{hint}"
                if name == BATCH:
                    problem = "no input has '...' to give these axes"
                raise CrossReferenceError(problem, arg, name)
