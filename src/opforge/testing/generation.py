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
from opforge.testing.attr_values import (
    edge_settings,
    probe_settings,
    serves,
    type_settings,
    usual_values,
)
from opforge.testing.case import Case, bind
from opforge.testing.inputs import Guess, Recipe, make_inputs, make_shapes, recipes
from opforge.testing.report import CRASH, Fault

T = TypeVar("T")
Attrs: TypeAlias = Mapping[str, Any]

_MAX_ELEMENTS = 2**20
"""A bound such as `k <= 1000000000` is left untried if it makes a tensor larger than this."""

_FIRST_ATTEMPTS, _FULL_ATTEMPTS, _BRIEF_ATTEMPTS = 3000, 40, 3
_MAX_MIXED, _MAX_BRIEF, _MAX_PROBED = 60, 400, 16

_ACCIDENTS = (ArithmeticError, AttributeError, NameError)
"""No shape function or check raises one of these in order to refuse a call."""


class Generator:
    """Guesses at calls, and lets the op's shape functions and checks refuse the wrong ones."""

    def __init__(self, op: Op, seed: int) -> None:
        self._op, self._random = op, np.random.default_rng(seed)
        self._attrs = [attr for attr in op.op_def.attrs if attr.kind != "type"]
        self._usual = {a.name: values for a in self._attrs if (values := usual_values(a))}
        # Each call starts from these, which become the first that the op accepts.
        self._base = {name: values[0] for name, values in self._usual.items()}
        self._guess = Guess()
        self.refusal: str | None = None
        """Why the op refused the first call that it did."""
        self.accident: tuple[Fault, Case] | None = None
        """The first call on which a shape function or a check broke down."""

    def __iter__(self) -> Iterator[Case]:
        """Each dtype, attr value and recipe in full, and as many of their mixtures as is quick."""
        op = self._op
        types = self._accepted(type_settings(op))
        if not types:
            return
        edges, plans = edge_settings(op, self._attrs)[1:], list(recipes(op.op_def))
        firsts = [next((t for t in types if serves(k, t)), types[0]) for k in op.kernels]
        firsts = firsts or types[:1]  # a decomposition may be all that the op has
        main, others = [t for t in types if t in firsts], [t for t in types if t not in firsts]

        full = [*itertools.product(main, plans), *itertools.product(others, plans[:2])]
        full += [(types[0] | edge, plan) for edge in edges for plan in plans[:2]]
        full += self._some([(t | e, plans[0]) for t in types[1:] for e in edges], _MAX_MIXED)
        for plan in plans:
            self.accident = self.accident or self._accident_in(self._base | types[0], plan)
        for attrs, plan in full:
            if case := self._make(attrs, plan, _FULL_ATTEMPTS):
                # In half precision, a long sum is far out however it is written.
                yield case._replace(is_brief=plan.is_long and case.is_half_precision)

        mixtures = self._some(list(itertools.product(types, edges, plans[1:])), _MAX_BRIEF)
        brief = [*itertools.product(others, plans[2:]), *((t | e, p) for t, e, p in mixtures)]
        for attrs, plan in brief:
            if case := self._make(attrs, plan, _BRIEF_ATTEMPTS):
                yield case._replace(is_brief=True)

        for probe in probe_settings(op, self._attrs):
            (name,) = probe
            for setting in types[:_MAX_PROBED]:
                if case := self._make(setting | probe, Recipe(), _FULL_ATTEMPTS):
                    yield case._replace(guessed=name)

    def _accepted(self, types: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Search for a first valid call, and then keep the types for which there is one."""
        guesses = itertools.chain([(self._base, self._guess)] * len(types), self._guesses())
        turns = zip(itertools.cycle(types), guesses, strict=False)
        for setting, (attrs, guess) in itertools.islice(turns, _FIRST_ATTEMPTS):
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
            binding = bind(self._op, attrs)
            shapes = make_shapes(binding, recipe, guess)
            _require_small(shapes)
            binding.output_shapes(tuple(shapes))  # refuses most guesses before any data is made
            inputs = make_inputs(binding, shapes, recipe.values, self._random)
            _require_small(shape.dims or () for shape in binding.shapes_from(inputs))
        except ValidationError as error:
            self.refusal = self.refusal or str(error)
            return None
        return Case(self._op, binding, tuple(inputs))

    def _accident_in(self, attrs: Attrs, recipe: Recipe) -> tuple[Fault, Case] | None:
        """Tells a shape function that breaks down, as on an empty input, from one that refuses."""
        case = None
        try:
            binding = bind(self._op, attrs)
            shapes = make_shapes(binding, recipe, self._guess)
            _require_small(shapes)
            inputs = make_inputs(binding, shapes, recipe.values, np.random.default_rng(0))
            case = Case(self._op, binding, tuple(inputs))
            binding.shapes_from(inputs)
        except ValidationError as error:
            if case and isinstance(error.__cause__, _ACCIDENTS):
                fault = Fault(CRASH, str(error))
                fault.__cause__, fault.is_direct = error, True
                return fault, case
        return None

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
