"""The gradient of an op that has only a decomposition: the walk back through its parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opforge.autodiff import rules
from opforge.autodiff.reverse import backpropagate, between
from opforge.autodiff.tape import Tape, Tracer
from opforge.binding.binder import Binding
from opforge.core.decomposition import Decomposition


@rules.for_decompositions
def through_parts(
    decomposition: Decomposition,
    binding: Binding,
    inputs: Sequence[Any],
    gradients: Sequence[Any],
    needs: Sequence[bool],
) -> list[Any]:
    tape = Tape()
    traced = [Tracer(x, tape) if need else x for x, need in zip(inputs, needs, strict=True)]
    try:
        outputs = decomposition.apply(binding, traced)
    finally:
        records = tape.close()
    sources = list(filter(tape.owns, traced))
    seeds = [(y, dy) for y, dy in zip(outputs, gradients, strict=True) if tape.owns(y)]
    results = iter(backpropagate(between(records, sources, outputs), seeds, sources, tape.primal))
    return [next(results) if need else None for need in needs]
