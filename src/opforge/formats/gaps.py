"""Rows of inputs as files store them, with None for the gap that an absent input leaves."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

from opforge.binding.binder import Binding
from opforge.core.derived_ops import Mode
from opforge.core.op import Op
from opforge.defs.arg_def import ArgDef
from opforge.defs.layout import ABSENT, Layout
from opforge.defs.op_def import OpDef
from opforge.errors import ValidationError

T = TypeVar("T")


class GapError(ValidationError):
    """A row lacks an input that cannot be absent."""


def gaps_in(row: Sequence[object]) -> tuple[int, ...]:
    return tuple([position for position, item in enumerate(row) if item is None])


def present(row: Sequence[T | None]) -> list[T]:
    return [item for item in row if item is not None]


def unwritten_lengths(binding: Binding) -> set[str]:
    """The length attrs that a file leaves out, since a 0 would make an absent list an empty one."""
    op_def, absent = binding.op_def, binding.inputs.absent
    lengths = {_length_attr(op_def, arg) for arg in op_def.inputs if arg.name in absent}
    lengths -= {_length_attr(op_def, arg) for arg in op_def.inputs if arg.name not in absent}
    return {x for x in lengths if x and op_def.attr(x).is_default(binding.attrs[x])}


def unmarkable_gaps(binding: Binding) -> list[str]:
    """The absent lists that would still come back as empty ones."""
    op_def, absent = binding.op_def, binding.inputs.absent
    lengths = {arg.name: _length_attr(op_def, arg) for arg in op_def.inputs if arg.name in absent}
    empty = {name: key for name, key in lengths.items() if key and binding.attrs[key] in (0, ())}
    return [name for name, key in empty.items() if key not in unwritten_lengths(binding)]


def absent_from(op: Op, row: Sequence[object], attrs: Mapping[str, Any]) -> list[str]:
    may_lack_some = gaps_in(row) or any(arg.is_optional for arg in op.op_def.inputs)
    return layout_of(op, row, attrs).absent if may_lack_some else []


def with_their_outputs(op_def: OpDef, absent: Collection[str]) -> set[str]:
    """These inputs, and the outputs of a derived op that are absent with them."""
    pairs = zip(op_def.inputs, op_def.outputs, strict=False)
    return {*absent, *(y.name for x, y in pairs if y.is_optional and x.name in absent)}


def layout_of(op: Op, row: Sequence[object], attrs: Mapping[str, Any]) -> Layout:
    """Which args a node's inputs are. The row may stop before optional ones, or go on with gaps."""
    op_def, absent = op.op_def, _absent_in_derived(op, row, attrs)
    has_gaps, row = bool(gaps_in(row)), row if absent is None else present(row)
    keys = [_length_attr(op_def, arg) for arg in op_def.inputs]
    stated = {key: attrs[key] for key in keys if key and attrs.get(key) is not None}
    known = {key: _length(op_def.attr(key).convert(value)) for key, value in stated.items()}
    lengths: list[int | None] = []
    start = 0
    for position, (arg, key) in enumerate(zip(op_def.inputs, keys, strict=True)):
        is_gap = start >= len(row) or row[start] is None
        is_left_out = arg.is_optional and is_gap and known.get(key or "") != 0
        if is_left_out if absent is None else arg.name in absent:
            lengths.append(ABSENT)
            start += absent is None
            continue
        if key and key not in known:
            known[key] = _share(op_def, op_def.inputs[position:], len(row) - start, known)
        lengths.append(known[key] if key else None)
        stop = start + (known[key] if key else 1)
        if gaps := gaps_in(row[start:stop]):
            fault = "is a list, which can have no gaps" if key else "is not optional"
            raise GapError(f"its input {start + gaps[0]} is left out, but {arg.name} {fault}")
        start = stop
    layout = Layout(op_def.inputs, tuple(lengths))
    if absent is not None and has_gaps and len(row) < layout.count:
        raise GapError(f"it leaves out some of the {layout.count} inputs that it needs")
    layout.require_count(len(present(row)))
    return layout


def _share(op_def: OpDef, args: Sequence[ArgDef], count: int, known: Mapping[str, int]) -> int:
    """The length of the first of these args, which `count` inputs are to fill."""
    keys = [_length_attr(op_def, arg) for arg in args]
    unknown = [key for key in keys if key and key not in known]
    if len(set(unknown)) > 1 or any(arg.is_optional for arg in args[1:]):  # there are several ways
        if (default := op_def.attr(unknown[0]).default) is None:
            op_def.require(dict.fromkeys(unknown))
        return _length(default)
    return max(count - sum(known.get(key, 0) if key else 1 for key in keys), 0) // len(unknown)


def _length_attr(op_def: OpDef, arg: ArgDef) -> str | None:
    return (arg.number_attr or arg.type_attr) if op_def.is_list(arg) else None


def _length(value: int | Sequence[Any]) -> int:
    return value if isinstance(value, int) else len(value)


def _absent_in_derived(op: Op, row: Sequence[object], attrs: Mapping[str, Any]) -> set[str] | None:
    """The inputs that a derived op's node leaves out, which all follow from its parent's.

    The parent may have gained or lost trailing optional inputs since the row was stored. Those lie
    in the middle of the row, and again among its derivatives, so its later gaps do not line up.
    """
    if op.parent is None or (op.op_def.flat_inputs and not gaps_in(row)):
        return None
    flags = attrs.get(op.op_def.attrs[-1].name)
    given = [position for position, item in enumerate(row) if item is not None]
    if not (isinstance(flags, list | tuple) and given):
        return None
    count = len(flags) % len(given)  # one for each of the parent's inputs, then maybe the row's
    parent, mode = op.parent.op_def, Mode.of(op.name)
    assert mode
    absent = with_their_outputs(parent, layout_of(op.parent, row[: given[count]], attrs).absent)
    derivatives, _ = mode.given_and_found(parent.inputs, parent.outputs)
    pairs = zip(op.op_def.inputs, (*parent.inputs, *parent.results, *derivatives), strict=True)
    return {arg.name for arg, original in pairs if original.name in absent}
