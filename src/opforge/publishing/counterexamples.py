"""Searches for shapes that an op's old patterns accept, and its new ones refuse or answer anew.

Trying shapes on the matcher itself means that size names, attrs, arithmetic and broadcasting
need no second set of rules, and that every finding comes with an example.
"""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from opforge.binding.matching import match_patterns
from opforge.data.shapes import Shape
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.layout import Layout
from opforge.defs.op_def import OpDef, Resolved
from opforge.defs.patterns import ANY_SIZE, BATCH, Arithmetic, Dim, Pattern, names_in
from opforge.errors import ValidationError
from opforge.support.messages import listing

_SMALL_TRIALS = _LARGE_TRIALS = 400
_LARGEST_BITS = 40
_LARGEST_SIZE = 2**63 - 1
_LONGEST_LIST = 2
"""Two elements are enough to show whether they must agree."""


def pattern_changes(old: OpDef, new: OpDef, defaults: Mapping[str, Any]) -> list[str]:
    """`defaults` are those of the attrs that `new` added. The args of the two must pair up."""
    size_names = _size_names(old) | _size_names(new)
    if _patterns(old) == _patterns(new) and size_names.isdisjoint(defaults):
        return []
    longest = max(len(pattern or ()) for _, pattern in _patterns(old) + _patterns(new))
    found: dict[str, str] = {}
    dims = [dim for _, pattern in _patterns(old) + _patterns(new) for dim in pattern or ()]
    constants = sorted(set(_constants(dims, defaults)))
    for trial in range(_SMALL_TRIALS + _LARGE_TRIALS):
        sampler = _Sampler(trial, longest + 1, constants)
        attrs = {attr.name: sampler.attr(attr) for attr in old.attrs if attr.type == "int"}
        before, after = _resolve(old, attrs, {}), _resolve(new, attrs, defaults)
        slots = before.inputs.slots
        shapes = [sampler.shape(arg.pattern, attrs) for _, arg in slots]
        for subject, problem in _differences(before, after, shapes):
            if subject not in found:
                given = [f"{name} {shape}" for (name, _), shape in zip(slots, shapes, strict=True)]
                given += [f"{name} = {attrs[name]}" for name in attrs if name in size_names]
                found[subject] = f"{subject}: given {listing(given) or 'no inputs'}, {problem}"
    return list(found.values())


def _patterns(op_def: OpDef) -> list[tuple[str, Pattern | None]]:
    return [(arg.name, arg.pattern) for arg in (*op_def.inputs, *op_def.outputs)]


def _size_names(op_def: OpDef) -> set[str]:
    return {name for _, pattern in _patterns(op_def) for name in names_in(*pattern or ())}


def _constants(dims: Iterable[Dim], defaults: Mapping[str, Any]) -> Iterator[int]:
    for dim in dims:
        if isinstance(dim, Arithmetic):
            yield from _constants((dim.left, dim.right), defaults)
        elif isinstance(value := defaults.get(dim) if isinstance(dim, str) else dim, int):
            yield abs(value)


def _differences(
    before: Resolved, after: Resolved, shapes: list[Shape]
) -> Iterator[tuple[str, str]]:
    try:
        old_outputs = match_patterns(before, shapes)
    except ValidationError:
        return  # no saved node has these shapes
    try:
        new_outputs = match_patterns(after, shapes)
    except ValidationError as error:
        yield "the shape patterns were tightened", str(error)
        return
    for (_, arg), was, now in zip(before.outputs.slots, old_outputs, new_outputs, strict=True):
        if not was.is_compatible_with(now):  # to say more or less about one shape is no change
            yield f"output {arg.name} changed its shape", f"it was {was} and is now {now}"


def _resolve(op_def: OpDef, attrs: Mapping[str, int], defaults: Mapping[str, Any]) -> Resolved:
    """As much of a resolved op as matching needs, which leaves out the types."""

    def length(arg: ArgDef) -> int | None:
        if not op_def.is_list(arg):
            return None
        counter = arg.number_attr or str(arg.type)
        if counter in defaults:
            default = defaults[counter]
            return len(default) if isinstance(default, tuple) else int(default)
        return max(0, min(attrs.get(counter, _LONGEST_LIST), _LONGEST_LIST))

    inputs, outputs = (
        Layout(args, tuple(map(length, args))) for args in (op_def.inputs, op_def.outputs)
    )
    own = {name: value for name, value in attrs.items() if name in op_def.attrs_by_name}
    return Resolved({**own, **defaults}, (), (), inputs, outputs)


class _Sampler:
    """The sizes of one trial. Early trials are small and not empty, to make plain examples."""

    def __init__(self, trial: int, max_rank: int, constants: Sequence[int]) -> None:
        self._random = random.Random(trial)
        self._sizes = range(2 if trial < _SMALL_TRIALS // 4 else 0, 6 + trial // 16)
        self._stage = (trial - _SMALL_TRIALS) / _LARGE_TRIALS
        """Below 0 while sizes are small, and then rising to 1."""
        self._constants = constants or [1]
        self._max_rank = max_rank
        self._named: dict[str, int] = defaultdict(self._size)
        self._batch = self._any_sizes()

    def attr(self, attr: AttrDef) -> int:
        if attr.allowed:
            return int(self._random.choice(attr.allowed))
        least = int(max(attr.bounds.least, 0))
        greatest = int(min(attr.bounds.greatest, attr.int_range.greatest))
        return least + self._size() % (greatest - least + 1) if least <= greatest else greatest

    def shape(self, pattern: Pattern | None, attrs: Mapping[str, int]) -> Shape:
        if pattern is None:
            return Shape(self._any_sizes())
        sizes: list[int] = []
        for dim in pattern:
            if dim == BATCH:
                sizes += self._broadcastable()
            elif dim == ANY_SIZE:
                sizes.append(self._size())
            elif isinstance(dim, str):
                sizes.append(max(attrs.get(dim, self._named[dim]), 0))
            elif isinstance(dim, int):  # an input has no arithmetic
                sizes.append(dim)
        return Shape(sizes)

    def _size(self) -> int:
        draw = self._random
        if self._stage < 0 or draw.random() < 0.2:
            return draw.choice(self._sizes)
        if draw.random() < self._stage:
            return draw.getrandbits(draw.randint(1, _LARGEST_BITS))
        # Rounding and remainders change at a constant, or at a sum or product of some.
        a, b = draw.choices(self._constants, k=2)
        edge = draw.choice([a, a, a + b, abs(a - b), a * b])
        return min(max(edge + draw.randint(-1, 1), 0), _LARGEST_SIZE)

    def _any_sizes(self) -> list[int]:
        # Half are of the lowest or the highest rank, which most tightenings refuse.
        ranks = [0, self._max_rank] * (self._max_rank // 2) + [*range(self._max_rank + 1)]
        return [self._size() for _ in range(self._random.choice(ranks))]

    def _broadcastable(self) -> list[int]:
        if self._random.random() < 0.5:
            return self._batch
        tail = self._batch[self._random.randint(0, len(self._batch)) :]
        return [self._random.choice([1, size]) for size in tail]
