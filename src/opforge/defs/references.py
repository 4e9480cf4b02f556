"""Checks that the attrs and args of one op make sense together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from attrs import evolve

from opforge.data import dtypes
from opforge.defs import naming
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.bounds import Bound
from opforge.defs.patterns import BATCH, names_in, plain_names_in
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
    _check_optional_attrs(by_name, inputs, outputs)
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


def _check_optional_attrs(
    attrs: dict[str, AttrDef], inputs: Sequence[ArgDef], outputs: Sequence[ArgDef]
) -> None:
    inferred = {name for arg in inputs for name in arg.attr_names}
    for arg in outputs:
        for name in arg.attr_names:
            if attrs[name].is_optional and name not in inferred:
                problem = f"attr {name} may be None, so it cannot give an output's type or length"
                raise CrossReferenceError(problem, arg, name)
    for position, arg in enumerate(outputs):
        if arg.is_optional and not (position < len(inputs) and inputs[position].is_optional):
            raise CrossReferenceError("only an input can be optional", arg, "?")


def data_sizes(inputs: Sequence[ArgDef], outputs: Sequence[ArgDef]) -> tuple[str, ...]:
    """The names, such as `_k`, whose values only the outputs themselves show."""
    bound = _plain_names(inputs)
    return tuple(name for name in _plain_names(outputs) if name[0] == "_" and name not in bound)


def _plain_names(args: Sequence[ArgDef]) -> dict[str, None]:
    return {name: None for arg in args for name in plain_names_in(*arg.pattern or ())}


def _check_patterns(
    attrs: dict[str, AttrDef], inputs: Sequence[ArgDef], outputs: Sequence[ArgDef]
) -> None:
    bound, from_data = _plain_names(inputs), data_sizes(inputs, outputs)
    for args, known in (inputs, bound), (outputs, {*bound, *from_data}):
        for arg in args:
            for name in names_in(*arg.pattern or ()):
                if name in attrs and attrs[name].type != "int":
                    problem = f"attr {name} is declared as {attrs[name].type}, but a size is an int"
                    raise CrossReferenceError(problem, arg, name)
                if name not in attrs and name not in known:
                    problem = _unbound(name, [*bound, *attrs], is_output=args is outputs)
                    raise CrossReferenceError(problem, arg, name)


def _unbound(name: str, known: Sequence[str], is_output: bool) -> str:
    if name == BATCH:
        return "no input has '...' to give these axes"
    if is_output and name[0] == "_":
        return f"the size {name!r} depends on the data, so it must stand alone in some output"
    remedy = ". It must stand alone in the pattern of some input"
    if is_output:
        remedy = f". Write '_' if it depends on the data, or '_{name}' if outputs share it"
    return f"no input or int attr gives the size {name!r}{suggest(name, known) or remedy}"
