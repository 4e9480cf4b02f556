"""Searches for shapes that an op's old patterns accept, and its new ones refuse or answer anew.

Trying shapes on the matcher itself means that size names, attrs, arithmetic and broadcasting
need no second set of rules, and that every finding comes with an example.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from opforge.binding.matching import match_patterns
from opforge.data.shapes import Shape
from opforge.defs.arg_def import ArgDef
from opforge.defs.layout import ABSENT, Layout
from opforge.defs.op_def import OpDef, Resolved
from opforge.defs.patterns import Pattern, names_in
from opforge.defs.references import data_sizes
from opforge.errors import ValidationError
from opforge.publishing.dims import dims_in
from opforge.publishing.trials import TRIALS, Trial
from opforge.support.messages import listing

_LONGEST_LIST = 2
"""Two elements are enough to show whether they must agree."""


def pattern_changes(
    old: OpDef, new: OpDef, defaults: Mapping[str, Any], old_names: Mapping[str, str]
) -> list[str]:
    """`defaults` are those of the attrs that `new` added. The args of the two must pair up.

    `old_names` has, for each input of `new` that an old node can fill, the input that fills it.
    """
    size_names = _size_names(old) | _size_names(new)
    if _patterns(old) == _patterns(new) and size_names.isdisjoint(defaults):
        return []
    longest = max(len(pattern or ()) for _, pattern in _patterns(old) + _patterns(new))
    dims = dims_in([*old.inputs, *old.outputs, *new.inputs, *new.outputs])
    numbers = [defaults.get(dim) if isinstance(dim, str) else dim for dim in dims]
    constants = sorted({abs(number) for number in numbers if isinstance(number, int)})
    optional = [arg.name for arg in new.inputs if arg.is_optional]
    found: dict[str, str] = {}
    for number in range(TRIALS):
        trial = Trial(number, longest + 1, constants)
        absent = trial.absent(old)
        unfilled = [name for name in optional if old_names.get(name) in (None, *absent)]
        attrs = trial.attrs(old, absent)
        before, after = _resolve(old, attrs, {}, absent), _resolve(new, attrs, defaults, unfilled)
        try:
            shapes = trial.shapes([arg for _, arg in before.inputs.slots], attrs)
            outputs = match_patterns(before, shapes)
        except ValidationError:
            continue  # no saved node has these shapes
        for subject, problem in _differences(before, after, shapes, outputs, trial):
            if subject not in found:
                given = [f"{x} {s}" for x, s in zip(before.inputs.names, shapes, strict=True)]
                given += [f"no {name}" for name in absent]
                given += [f"{name} = {attrs[name]}" for name in attrs if name in size_names]
                found[subject] = f"{subject}: given {listing(given) or 'no inputs'}, {problem}"
    return list(found.values())


def _patterns(op_def: OpDef) -> list[tuple[str, Pattern | None]]:
    return [(arg.name, arg.pattern) for arg in (*op_def.inputs, *op_def.outputs)]


def _size_names(op_def: OpDef) -> set[str]:
    return {name for _, pattern in _patterns(op_def) for name in names_in(*pattern or ())}


def _resolve(
    op_def: OpDef, attrs: Mapping[str, Any], defaults: Mapping[str, Any], absent: Collection[str]
) -> Resolved:
    """As much of a resolved op as matching needs, which leaves out the types."""

    def length(arg: ArgDef) -> int | None:
        if arg.name in absent:
            return ABSENT
        if not op_def.is_list(arg):
            return None
        counter = arg.number_attr or str(arg.type)
        if counter in defaults:
            default = defaults[counter]
            return len(default) if isinstance(default, tuple) else int(default)
        return max(0, min(int(attrs.get(counter, _LONGEST_LIST)), _LONGEST_LIST))

    inputs, outputs = (
        Layout(args, tuple(map(length, args))) for args in (op_def.inputs, op_def.outputs)
    )
    own = {name: value for name, value in attrs.items() if name in op_def.attrs_by_name}
    return Resolved({**own, **defaults}, (), (), inputs, outputs)


def _differences(
    before: Resolved, after: Resolved, shapes: list[Shape], old_outputs: list[Shape], trial: Trial
) -> Iterator[tuple[str, str]]:
    try:
        new_outputs = match_patterns(after, shapes)
    except ValidationError as error:
        yield "the shape patterns were tightened", str(error)
        return
    merged = []
    for (_, arg), was, now in zip(before.outputs.slots, old_outputs, new_outputs, strict=True):
        if was.is_compatible_with(now):  # to say more or less about one shape is no change
            merged.append(was.merge(now))
        else:
            yield f"output {arg.name} changed its shape", f"it was {was} and is now {now}"
    if len(merged) == len(old_outputs) and _share_anew(before, after, shapes, merged, trial):
        old, new = listing(before.outputs.args), listing(after.outputs.args)
        yield "the sizes that outputs share changed", f"they were ({old}) and are now ({new})"


def _share_anew(
    before: Resolved, after: Resolved, shapes: list[Shape], outputs: list[Shape], trial: Trial
) -> bool:
    """Whether the two contradict each other through a `_k`. `outputs` is all that they tell."""
    if not (_data_sizes(before) or _data_sizes(after)):
        return False
    if not (_fits(before, shapes, outputs) and _fits(after, shapes, outputs)):
        return True
    # If one accepts the other's example, it only says less about the same shapes.
    for source, judge in (before, after), (after, before):
        sizes = {name: trial.size() for name in _data_sizes(source)}
        try:
            example = match_patterns(source, shapes, sizes)
        except ValidationError:
            return False
        if _fits(judge, shapes, list(map(_open_sizes, example, outputs))):
            return False
    return True


def _data_sizes(resolved: Resolved) -> tuple[str, ...]:
    return data_sizes(resolved.inputs.args, resolved.outputs.args)


def _open_sizes(shape: Shape, settled: Shape) -> Shape:
    """Those of its sizes that `settled` lacks."""
    if shape.dims is None or settled.dims is None:
        return shape
    return Shape([x if y is None else None for x, y in zip(shape.dims, settled.dims, strict=True)])


def _fits(resolved: Resolved, shapes: Sequence[Shape], outputs: Sequence[Shape]) -> bool:
    """Whether the outputs may have these shapes. The matcher takes them as further inputs."""
    a, b = resolved.inputs, resolved.outputs
    both = Layout(a.args + b.args, a.lengths + b.lengths)
    try:
        match_patterns(resolved._replace(inputs=both), [*shapes, *outputs])
    except ValidationError:
        return False
    return True
