"""Whether nodes that were valid under one declaration stay valid, and the same, under another."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from attrs import evolve

from opforge.core.op import Op
from opforge.core.unsaved import is_saved
from opforge.data import dtypes
from opforge.data.dtypes import DType
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.op_def import OpDef
from opforge.defs.printing import format_value
from opforge.defs.values import fingerprint
from opforge.errors import ValidationError
from opforge.publishing.counterexamples import pattern_changes
from opforge.support.messages import brief, listing, shorten


def breaking_changes(old: OpDef, new: OpDef | Op) -> list[str]:
    """A sentence for each change that would break a graph saved under `old`.

    Give the op itself as `new` to cover the nodes that run its gradient kernels and jvp kernels,
    since an OpDef does not say whether there are any.

    >>> old = of.register_op("Pool").attr("size: int = 2").op_def
    >>> new = of.register_op("Pool").attr("size: int = 3").attr("fast: bool = false").op_def
    >>> breaking_changes(old, new)
    ['attr size changed its default from 2 to 3']
    """
    op_def = new.op_def if isinstance(new, Op) else new
    for given in (old, op_def):
        if not isinstance(given, OpDef):
            raise ValidationError(
                f"breaking_changes compares two OpDefs, such as op.op_def, but got {brief(given)}"
            )
    has_derived_nodes = isinstance(new, Op) and _has_derived_nodes(old, new)
    return [*_call_changes(old, op_def), *_kept_changes(old, op_def, has_derived_nodes)]


def _has_derived_nodes(old: OpDef, op: Op) -> bool:
    """A rule made of ops leaves only those in a graph, unless it reads residuals."""
    derivative = op.derivative
    return bool(derivative.gradient_op or derivative.jvp_op or (derivative.rule and old.residuals))


def _kept_changes(old: OpDef, new: OpDef, has_derived_nodes: bool) -> Iterator[str]:
    """Any saved gradient may read a residual. A derived node takes them all, and what is saved."""
    before, after = ([(x.name, x.type, x.number_attr) for x in d.residuals] for d in (old, new))
    if before != (after if has_derived_nodes else after[: len(before)]):
        was, now = listing(old.residuals), listing(new.residuals)
        yield f"the residuals changed from ({was}) to ({now}), which breaks saved derivatives"
    if has_derived_nodes:
        for role, args in (
            ("input", (old.inputs, new.inputs)),
            ("output", (old.outputs, new.outputs)),
        ):
            for x, y in zip(*args, strict=False):
                if is_saved(old, x.name) != is_saved(new, y.name):
                    change = "is now" if is_saved(new, y.name) else "is no longer"
                    yield f"{role} {x.name} {change} saved, which breaks saved derivatives"


def _call_changes(old: OpDef, new: OpDef) -> list[str]:
    changes = [] if old.name == new.name else [f"op {old.name} was renamed to {new.name}"]
    old_attrs, new_attrs = _attrs_as_loaded(old), _attrs_as_loaded(new)
    for attr in old.attrs:
        now = new_attrs.get(attr.name)
        # An implied None is lost only when its input changes, which is reported with the inputs.
        changes += _attr_changes(old_attrs[attr.name] if now and now.has_default else attr, now)
    added = [attr for attr in new_attrs.values() if attr.name not in old_attrs]
    changes += [f"attr {a.name} was added without a default" for a in added if not a.has_default]
    # An old node lacks the added attrs, so it always has their defaults.
    defaults = {attr.name: attr.default for attr in added if attr.has_default}
    arg_changes = [
        *_arg_changes("input", old.inputs, new.inputs, defaults),
        *_arg_changes("output", old.outputs, new.outputs, defaults),
    ]
    if arg_changes or any(_changed_type(attr, new) for attr in old.attrs):
        return changes + arg_changes  # the tensors do not pair up, so neither do their patterns
    pairs = zip(_slots(old.inputs, {}), _slots(new.inputs, defaults), strict=False)
    old_names = {now.arg.name: was.arg.name for was, now in pairs}
    return changes + pattern_changes(old, new, defaults, old_names)


def _attrs_as_loaded(op_def: OpDef) -> dict[str, AttrDef]:
    """An attr that only optional inputs use is None in a node that lacks it, as if declared so."""
    implied = op_def.nullable_attrs - {name for arg in op_def.results for name in arg.attr_names}
    return {
        name: evolve(attr, is_optional=True) if name in implied and not attr.has_default else attr
        for name, attr in op_def.attrs_by_name.items()
    }


def _changed_type(attr: AttrDef, new: OpDef) -> bool:
    return attr.type != new.attrs_by_name.get(attr.name, attr).type


def _attr_changes(old: AttrDef, new: AttrDef | None) -> Iterator[str]:
    subject = f"attr {old.name}"
    if new is None:
        yield f"{subject} was removed"
        return
    if old.type != new.type:
        yield f"{subject} changed its type from {old.type} to {new.type}"
        return
    if old.allowed and (lost := [value for value in old.allowed if not _admits(new, value)]):
        yield f"{subject} no longer allows {listing(map(format_value, lost))}"
    if _narrows_length(old, new) or (not old.allowed and _narrows_elements(old, new)):
        yield f"{subject} was narrowed from {shorten(old.constraint)} to {shorten(new.constraint)}"
    if old.has_default and not new.has_default:
        yield f"{subject} lost its default of {_default(old)}"
    elif old.has_default and not new.is_default(old.default):
        yield f"{subject} changed its default from {_default(old)} to {_default(new)}"


def _default(attr: AttrDef) -> str:
    return shorten(format_value(attr.default), 200)


def _admits(attr: AttrDef, element: object) -> bool:
    try:
        attr.convert_element(element, attr.name)
    except ValidationError:
        return False
    return True


def _narrows_length(old: AttrDef, new: AttrDef) -> bool:
    """As in TensorFlow, a minimum where there was none counts, even one of 0."""
    return new.length.least > old.length.least or new.length.greatest < old.length.greatest


def _narrows_elements(old: AttrDef, new: AttrDef) -> bool:
    """For an attr that did not list its values."""
    if old.kind == "float":
        refuses_nan = bool(new.bounds) and not old.bounds
        return (
            refuses_nan
            or new.bounds.least > old.bounds.least
            or new.bounds.greatest < old.bounds.greatest
        )
    if old.kind != "int":
        return new.allowed is not None
    if new.bounds.lower and not old.bounds.lower and old.int_type is dtypes.INT64:
        return True  # TensorFlow's rule again, whatever the minimum is
    least = int(max(old.bounds.least, old.int_range.least))
    greatest = int(min(old.bounds.greatest, old.int_range.greatest))
    # A list of values runs out soon after its own length; a range is judged by its ends.
    values = range(least, greatest + 1) if new.allowed else (least, greatest)
    return not all(_admits(new, value) for value in values)


class _Slot(NamedTuple):
    """One tensor of a node, or a list of them whose length or types differ from node to node."""

    arg: ArgDef
    type: DType | str
    length: str | None
    is_optional: bool
    """Whether one gap may take its place. That is not so for a part of an optional list."""


def _slots(args: Sequence[ArgDef], defaults: Mapping[str, Any]) -> Iterator[_Slot]:
    known = {name: value for name, value in defaults.items() if value is not None}
    for arg in args:
        types = known.get(arg.type, arg.type) if isinstance(arg.type, str) else arg.type
        if isinstance(types, tuple):
            yield from (_Slot(arg, x, None, arg.is_optional and len(types) == 1) for x in types)
        elif arg.number_attr and arg.number_attr in known:
            count = known[arg.number_attr]
            yield from itertools.repeat(
                _Slot(arg, types, None, arg.is_optional and count == 1), count
            )
        else:
            yield _Slot(arg, types, arg.number_attr, arg.is_optional)


def _filled(args: Sequence[ArgDef], defaults: Mapping[str, Any], count: int) -> list[_Slot]:
    """The slots that a node must fill if it has `count`, as far as one too many."""
    slots: list[_Slot] = []
    for arg in args:
        if not (arg.is_optional and len(slots) == count):
            slots += itertools.islice(_slots([arg], defaults), count + 1 - len(slots))
    return slots


def _arg_changes(
    role: str, old: Sequence[ArgDef], new: Sequence[ArgDef], defaults: Mapping[str, Any]
) -> Iterator[str]:
    before = list(_slots(old, {}))
    after = _filled(new, defaults, len(before))
    if len(before) != len(after) or _displaces(before, after, new):
        yield f"the {role}s changed from ({listing(old)}) to ({listing(new)}){_with(new, defaults)}"
        return
    for was, now in zip(before, after, strict=True):
        subject = f"{role} {was.arg.name}"
        # A DType equals its names, and an attr may be called DT_FLOAT.
        if fingerprint((was.type, was.length)) != fingerprint((now.type, now.length)):
            yield f"{role} '{was.arg}' changed to '{now.arg}'{_with([now.arg], defaults)}"
        elif role == "input":  # a node gives these by position, so their names do not matter
            if now.arg.is_ref and not was.arg.is_ref:
                yield f"{subject} became a Ref"
            if was.is_optional and not now.is_optional:
                yield f"{subject} is no longer optional"
        elif was.arg.name != now.arg.name:
            yield f"{subject} was renamed to {now.arg.name}"
        elif was.arg.is_ref and not now.arg.is_ref:
            yield f"{subject} is no longer a Ref"


def _displaces(before: Sequence[_Slot], after: Sequence[_Slot], new: Sequence[ArgDef]) -> bool:
    """Whether an old tensor would go to another input, though its own is still there.

    `(x, w?)` to `(x, bias?, w?)` would otherwise pass for a renaming and an input at the end.
    Where no input is optional, names are ignored, as in TensorFlow.
    """
    names = {arg.name for arg in new}
    return any(arg.is_optional for arg in new) and any(
        was.arg.name != now.arg.name and was.arg.name in names
        for was, now in zip(before, after, strict=True)
    )


def _with(args: Sequence[ArgDef], defaults: Mapping[str, Any]) -> str:
    """A clause that gives the defaults of the added attrs that these args use."""
    used = {name for arg in args for name in (arg.number_attr, arg.type_attr)}
    values = [f"{name} = {format_value(defaults[name])}" for name in defaults if name in used]
    return f", where an old node has {listing(values)}" if values else ""
