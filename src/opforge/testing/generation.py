"""Makes cases from a declaration alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from opforge.core.op import Op
from opforge.data.shapes import Size
from opforge.errors import ValidationError
from opforge.testing import omissions
from opforge.testing.accidents import Recorder, as_fault, is_accident, tripped_on_none
from opforge.testing.attr_values import (
    edge_settings,
    probe_settings,
    serves,
    type_settings,
    usual_values,
)
from opforge.testing.case import Case, bind
from opforge.testing.handles import handle_inputs
from opforge.testing.inputs import Guess, Recipe, make_inputs, make_shapes, recipes
from opforge.testing.omissions import Omission

T = TypeVar("T")
Attrs: TypeAlias = Mapping[str, Any]

_MAX_ELEMENTS = 2**20
"""A bound such as `k <= 1000000000` is left untried if it makes a tensor larger than this."""

_FIRST_ATTEMPTS, _LATER_ATTEMPTS, _FULL_ATTEMPTS, _BRIEF_ATTEMPTS = 3000, 200, 40, 3
_MAX_MIXED, _MAX_BRIEF, _MAX_PROBED = 60, 400, 16


class Generator:
    """The made-up cases of an op, with and without each of its optional inputs and attrs."""

    def __init__(self, op: Op, seed: int, record: Recorder) -> None:
        self._op, self._random, self._record = op, np.random.default_rng(seed), record
        names = omissions.optional_names(op.op_def)
        self._handles = frozenset(names).intersection(handle_inputs(op.op_def))
        self._names = [name for name in names if name not in self._handles]
        self._latest: _Family | None = None
        self.refusal: str | None = None
        """Why the op refused the first call that it did."""

    def __iter__(self) -> Iterator[Case]:
        """Each argument meets every dtype, attr value and recipe both when given and when not."""
        thorough: list[Omission] = []
        for family in omissions.search(self._names, self._family):
            if omissions.is_novel(self._names, family.omitted, thorough):
                thorough.append(family.omitted)
                yield from family.all_cases()
            else:
                yield from family.main_cases()

    def _family(self, omitted: Omission) -> _Family | None:
        if len(omitted) in (0, len(self._names)):
            attempts = _FIRST_ATTEMPTS
        else:
            attempts = (
                _LATER_ATTEMPTS if omissions.is_planned(self._names, omitted) else _BRIEF_ATTEMPTS
            )
        family = _Family(self._op, omitted | self._handles, self._random, self._latest)
        is_accepted = family.start(attempts, self._record)
        self.refusal = self.refusal or family.refusal
        self._latest = family if is_accepted else self._latest
        return family if is_accepted else None


class _Family:
    """The calls that leave out the same arguments.

    It guesses at them, and lets the op's shape functions and checks refuse the wrong ones.
    """

    def __init__(
        self, op: Op, omitted: Omission, random: np.random.Generator, like: _Family | None
    ) -> None:
        self._op, self.omitted, self._random = op, omitted, random
        self._unset = omissions.leaving_out(op.op_def, omitted)
        self._attrs = [a for a in op.op_def.attrs if a.kind != "type" and a.name not in self._unset]
        self._usual = {a.name: values for a in self._attrs if (values := usual_values(a))}
        # Each call starts from these, which become the first that the op accepts.
        self._base: dict[str, Any] = {name: values[0] for name, values in self._usual.items()}
        self._base |= like._base if like else {}
        self._guess: Guess = like._guess if like else Guess()
        self._plans = list(recipes(op.op_def))
        self._types: list[dict[str, Any]] = []
        self.refusal: str | None = None

    def start(self, attempts: int, record: Recorder) -> bool:
        """Search for valid calls, and for one on which a shape function or a check breaks down."""
        declared = type_settings(self._op, self._unset)
        self._types = self._accepted(declared, attempts)
        for setting, plan in itertools.product((self._types or declared)[:1], self._plans):
            if self._meets_accident(self._base | setting, plan, record):
                break
        return bool(self._types)

    def main_cases(self) -> Iterator[Case]:
        """Each kernel and attr value in full, and each other dtype and recipe briefly."""
        types, (plain, *plans) = self._types, self._plans
        main, others = self._split_types()
        edges = [types[0] | edge for edge in edge_settings(self._op, self._attrs)[1:]]
        yield from self._full(itertools.product([*main, *edges], [plain]))
        yield from self._brief([*((t, plain) for t in others), *((types[0], p) for p in plans)])

    def all_cases(self) -> Iterator[Case]:
        """Each dtype, attr value and recipe in full, and as many of their mixtures as is quick."""
        op, types, plans = self._op, self._types, self._plans
        main, others = self._split_types()
        edges = edge_settings(op, self._attrs)[1:]

        full = [*itertools.product(main, plans), *itertools.product(others, plans[:2])]
        full += [(types[0] | edge, plan) for edge in edges for plan in plans[:2]]
        full += self._some([(t | e, plans[0]) for t in types[1:] for e in edges], _MAX_MIXED)
        yield from self._full(full)

        mixtures = self._some(list(itertools.product(types, edges, plans[1:])), _MAX_BRIEF)
        yield from self._brief(itertools.product(others, plans[2:]))
        yield from self._brief((t | e, p) for t, e, p in mixtures)

        for probe in probe_settings(op, self._attrs):
            for setting in types[:_MAX_PROBED]:
                if case := self._make(setting | probe, Recipe(), _FULL_ATTEMPTS):
                    yield case._replace(guessed=tuple(probe))

    def _split_types(self) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """The first types of each kernel, and the rest."""
        types = self._types
        firsts = [next((t for t in types if serves(k, t)), types[0]) for k in self._op.kernels]
        firsts = firsts or types[:1]  # a decomposition may be all that the op has
        return [t for t in types if t in firsts], [t for t in types if t not in firsts]

    def _full(self, calls: Iterable[tuple[Attrs, Recipe]]) -> Iterator[Case]:
        for attrs, plan in calls:
            if case := self._make(attrs, plan, _FULL_ATTEMPTS):
                # In half precision, a long sum is far out however it is written.
                yield case._replace(is_brief=plan.is_long and case.is_half_precision)

    def _brief(self, calls: Iterable[tuple[Attrs, Recipe]]) -> Iterator[Case]:
        for attrs, plan in calls:
            if case := self._make(attrs, plan, _BRIEF_ATTEMPTS):
                yield case._replace(is_brief=True)

    def _accepted(self, types: list[dict[str, Any]], attempts: int) -> list[dict[str, Any]]:
        """Search for a first valid call, and then keep the types for which there is one."""
        guesses = itertools.chain([(self._base, self._guess)] * len(types), self._guesses())
        turns = zip(itertools.cycle(types), guesses, strict=False)
        for setting, (attrs, guess) in itertools.islice(turns, attempts):
            if self._attempt(attrs | setting, Recipe(), guess):
                self._base, self._guess = attrs, guess
                return [t for t in types if t is setting or self._make(t, Recipe(), _FULL_ATTEMPTS)]
        return []

    def _guesses(self) -> Iterator[tuple[dict[str, Any], Guess]]:
        """The starting point, and then ever new changes to it."""
        random = self._random
        yield self._base, self._guess
        while True:
            changes = {
                name: values[random.integers(len(values))]
                for name, values in self._usual.items()
                if random.random() < 0.5
            }
            guess = Guess.at_random(random) if random.random() < 0.7 else self._guess
            yield self._base | changes, guess

    def _make(self, fixed: Attrs, recipe: Recipe, attempts: int) -> Case | None:
        for attrs, guess in itertools.islice(self._guesses(), attempts):
            if case := self._attempt({**attrs, **fixed}, recipe, guess):
                return case
        return None

    def _attempt(self, attrs: Attrs, recipe: Recipe, guess: Guess) -> Case | None:
        try:
            binding = bind(self._op, {**attrs, **self._unset})
            shapes = make_shapes(binding, recipe, guess)
            _require_small(shapes)
            binding.output_shapes(tuple(shapes))  # refuses most guesses before any data is made
            inputs = make_inputs(binding, shapes, recipe.values, self._random)
            _require_small(shape.dims or () for shape in binding.shapes_from(inputs))
        except ValidationError as error:
            self.refusal = self.refusal or str(error)
            return None
        return Case(self._op, binding, tuple(inputs), recipe=recipe)

    def _meets_accident(self, attrs: Attrs, recipe: Recipe, record: Recorder) -> bool:
        """On an op that accepts no call, the guesses are so far off that only None counts."""
        case = None
        try:
            binding = bind(self._op, {**attrs, **self._unset})
            shapes = make_shapes(binding, recipe, self._guess)
            _require_small(shapes)
            inputs = make_inputs(binding, shapes, recipe.values, np.random.default_rng(0))
            case = Case(self._op, binding, tuple(inputs))
            binding.shapes_from(inputs)
        except ValidationError as error:
            is_unusual = case is not None and bool(self._types) and is_accident(error)
            if is_unusual or (self.omitted and tripped_on_none(error)):
                record(as_fault(error, is_direct=case is not None), case)
                return True
        return False

    def _some(self, items: list[T], limit: int) -> list[T]:
        return [items[i] for i in sorted(self._random.permutation(len(items))[:limit])]


def smaller_cases(case: Case) -> Iterator[Case]:
    """Parts of a case that the op accepts. Axes of one size are cut alike, to keep patterns."""
    sizes = {size for array in case.inputs for size in array.shape}
    for size, cut in itertools.product(sorted(sizes, reverse=True), (1, 2)):
        if cut < size:
            inputs = [
                x[tuple(slice(cut if n == size else None) for n in x.shape)] if x.ndim else x
                for x in case.inputs
            ]
            try:
                case.binding.shapes_from(inputs)
            except ValidationError:
                continue
            yield case.with_inputs([array.copy() for array in inputs])


def _require_small(shapes: Iterable[Sequence[Size]]) -> None:
    if any(math.prod(size or 1 for size in shape) > _MAX_ELEMENTS for shape in shapes):
        raise ValidationError(f"a tensor would have more than {_MAX_ELEMENTS} elements")
