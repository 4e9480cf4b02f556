"""Works out type and length attrs from a call's inputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from opforge.data import literals
from opforge.data.dtypes import DType, Kind
from opforge.defs.attr_def import AttrDef
from opforge.defs.layout import Layout, Lengths
from opforge.defs.op_def import OpDef, Resolved
from opforge.errors import ValidationError
from opforge.support.messages import plural


class Untyped(NamedTuple):
    """Stands for the type of a literal, which has only a kind."""

    kind: Kind | None


InputType: TypeAlias = DType | Untyped
_Input: TypeAlias = tuple[str, InputType]


def resolve(
    op_def: OpDef,
    types: Sequence[InputType],
    lengths: Lengths,
    given: Mapping[str, Any],
) -> Resolved:
    """Complete the given attrs from the inputs, then check the inputs against them all."""
    layout = Layout(op_def.inputs, lengths)
    given = {k: x for k, x in given.items() if x is not None or k not in op_def.nullable_attrs}
    inputs = list(zip(layout.names, types, strict=True))
    attrs, sources = dict(given), dict.fromkeys(given, "it was given")
    for name, value, source in _inferred(op_def, layout, inputs, given.keys()):
        if name not in attrs:
            attrs[name], sources[name] = value, f"it comes from input {source}"
            try:
                op_def.attr(name).convert(value)
            except ValidationError as error:
                raise ValidationError(f"{error} ({sources[name]})") from None
    resolved = op_def.resolve(attrs, layout.absent)

    def because(name: str | None) -> str:
        return f", like attr {name} ({sources.get(name, 'its default')})" if name else ""

    for arg, length, wanted in zip(op_def.inputs, lengths, resolved.inputs.lengths, strict=True):
        if length != wanted:
            raise ValidationError(
                f"input {arg.name} has {plural(length or 0, 'tensor')}, "
                f"but must have {wanted}{because(arg.number_attr or arg.type_attr)}"
            )
    for (name, arg), type_, dtype in zip(layout.slots, types, resolved.input_types, strict=True):
        if isinstance(type_, DType) and type_ is not dtype:
            raise ValidationError(
                f"input {name} is {type_}, but must be {dtype}{because(arg.type_attr)}. "
                "Arrays are never cast silently"
            )
    return resolved


def _inferred(
    op_def: OpDef, layout: Layout, inputs: Sequence[_Input], given: Any
) -> Iterator[tuple[str, Any, str]]:
    """Each attr that the inputs decide, with its value and the input that shows it."""
    rows: defaultdict[str, list[tuple[str, list[_Input]]]] = defaultdict(list)
    for arg, group in zip(op_def.inputs, layout.group(inputs), strict=True):
        if group is None:
            continue
        if arg.number_attr:
            yield arg.number_attr, len(group), arg.name
        if arg.type_attr and arg.type_attr not in given:
            rows[arg.type_attr].append((arg.name, group if isinstance(group, list) else [group]))
    for name, args in rows.items():
        attr = op_def.attr(name)
        if attr.is_list:
            source, first = args[0]
            alike = [row for _, row in args if len(row) == len(first)]
            yield name, [_decide(attr, column)[1] for column in zip(*alike, strict=True)], source
        elif sharing := [item for _, row in args for item in row]:
            source, dtype = _decide(attr, sharing)
            yield name, dtype, source


def _decide(attr: AttrDef, inputs: Sequence[_Input]) -> tuple[str, DType]:
    """An array decides, wherever it stands. Literals prefer the default, if it is of their kind."""
    for name, type_ in inputs:
        if isinstance(type_, DType):
            return name, type_
    try:
        kind = literals.widest_kind(type_.kind for _, type_ in inputs)
    except ValidationError as error:
        raise ValidationError(f"attr {attr.name} cannot be inferred: {error}") from None
    if isinstance(attr.default, DType) and kind in (None, attr.default.kind):
        return inputs[0][0], attr.default
    return inputs[0][0], literals.nearest_dtype(kind, attr.allowed)
