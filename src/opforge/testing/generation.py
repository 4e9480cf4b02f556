"""Makes cases from a declaration alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from opforge.errors import ValidationError
from opforge.runtime.op import Op
from opforge.testing.attr_values import edge_settings, type_settings, usual_values
from opforge.testing.case import Case, bind
from opforge.testing.inputs import Recipe, make_array, make_shapes, recipes

_MAX_ELEMENTS = 2**20
"""A bound such as `k <= 1000000000` is left untried if it makes a tensor larger than this."""

_ATTEMPTS = 40
_MAX_MIXED, _MAX_BRIEF = 60, 400


class Generator:
    def __init__(self, op: Op, seed: int) -> None:
        self._op, self._random = op, np.random.default_rng(seed)
        self._attrs = [attr for attr in op.op_def.attrs if attr.kind != "type"]
        self._usual = {attr.name: usual_values(attr) for attr in self._attrs}
        self.refusal: str | None = None
        """Why the declaration refused the first call that it did."""

    def __iter__(self) -> Iterator[Case]:
        """Each dtype, attr value and recipe in full, and as many of their mixtures as is quick."""
        op = self._op
        types = [t for t in type_settings(op) if self._make(t, Recipe(), 5 * _ATTEMPTS)]
        edges, plans = edge_settings(op, self._attrs), list(recipes(op.op_def))
        if not types:
            return
        # Each kernel meets each recipe. Long sums are not asked of half precision.
        firsts = [
            next((t for t in types if _serves(kernel.options.constraints.choices, t)), types[0])
            for kernel in op.kernels
        ]
        main = [t for t in types if t in firsts]
        full = [(t, plan) for t in main for plan in plans]
        full += [(t, plan) for t in types if t not in main for plan in plans[:2]]
        full += [(types[0] | edge, plans[0]) for edge in edges[1:]]
        mixed = [(t | edge, plans[0]) for t in types[1:] for edge in edges[1:]]
        mixed += [(types[0] | edge, plan) for edge in edges[1:] for plan in plans[1:2]]
        for attrs, plan in (*full, *self._some(mixed, _MAX_MIXED)):
            if case := self._make(attrs, plan, _ATTEMPTS):
                yield case._replace(is_brief=plan.is_long and case.eps > 1e-4)
        pairs = [(t, plan) for t in types if t not in main for plan in plans[2:]]
        triples = list(itertools.product(types, edges[1:], plans[1:]))
        for t, edge, plan in self._some(triples, _MAX_BRIEF):
            pairs.append((t | edge, plan))
        for attrs, plan in pairs:
            if case := self._make(attrs, plan, _ATTEMPTS // 8):
                yield case._replace(is_brief=True)

    def _some(self, items: list[Any], limit: int) -> list[Any]:
        return [items[i] for i in sorted(self._random.permutation(len(items))[:limit])]

    def _make(self, fixed: Mapping[str, Any], recipe: Recipe, attempts: int) -> Case | None:
        """Guess at whatever is left open, until the declaration accepts the call."""
        for attempt in range(attempts):
            try:
                return self._attempt(fixed, recipe, is_guess=attempt > 0)
            except ValidationError as error:
                self.refusal = self.refusal or str(error)
        return None

    def _attempt(self, fixed: Mapping[str, Any], recipe: Recipe, is_guess: bool) -> Case:
        random = self._random
        attrs = {
            name: values[random.integers(len(values)) if is_guess and random.random() < 0.5 else 0]
            for name, values in self._usual.items()
            if values
        }
        binding = bind(self._op, attrs | dict(fixed))
        shapes = make_shapes(binding, recipe, random if is_guess else None)
        _require_small(shapes)
        inputs = []
        for position, (dtype, shape) in enumerate(zip(binding.input_types, shapes, strict=True)):
            if dtype.kind == "int" and position in binding.value_inputs:  # an axis, or a size
                inputs.append(np.asarray(random.integers(0, 3, shape)).astype(dtype.numpy))
            else:
                inputs.append(make_array(dtype, shape, recipe.values, random))
        _require_small([shape.dims or () for shape in binding.shapes_from(inputs)])
        return Case(self._op, binding, tuple(inputs))


def _serves(choices: Mapping[str, tuple[Any, ...]], types: Mapping[str, Any]) -> bool:
    return all(dtype in choices.get(name, [dtype]) for name, dtype in types.items())


def _require_small(shapes: list[Any]) -> None:
    if any(math.prod(size or 1 for size in shape) > _MAX_ELEMENTS for shape in shapes):
        raise ValidationError(f"a tensor would have more than {_MAX_ELEMENTS} elements")
