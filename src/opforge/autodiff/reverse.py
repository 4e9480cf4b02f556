"""The reverse walk, over the nodes of a graph or the calls on a tape."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from opforge.autodiff.rules import differentiable_inputs, input_gradients, require_gradient
from opforge.binding.binder import Binding
from opforge.core.op import Op
from opforge.data import operators
from opforge.graph.placing import beside


class Step(Protocol):
    @property
    def op(self) -> Op: ...
    @property
    def binding(self) -> Binding: ...
    @property
    def inputs(self) -> Sequence[Any]: ...
    @property
    def outputs(self) -> Sequence[Any]: ...


def between(
    steps: Iterable[Step], sources: Iterable[Any], sinks: Iterable[Any]
) -> list[tuple[Step, list[bool]]]:
    """The steps that a gradient passes through, last first, with the inputs that it goes to."""
    # By identity, since `==` on tensors compares elements.
    varying, forward = set(map(id, sources)), []
    for step in steps:
        needs = [id(value) in varying for value in step.inputs]
        if any(needs):
            needs = [
                a and b for a, b in zip(needs, differentiable_inputs(step.binding), strict=True)
            ]
        if any(needs):
            forward.append((step, needs))
            varying.update(
                id(value)
                for value, dtype in zip(step.outputs, step.binding.output_types, strict=True)
                if dtype.kind in ("float", "complex")
            )
    reached, path = varying.intersection(map(id, sinks)), []
    for step, needs in reversed(forward):
        if not reached.isdisjoint(map(id, step.outputs)):
            require_gradient(step.op, step.binding)
            reached.update(
                id(value) for value, need in zip(step.inputs, needs, strict=True) if need
            )
            path.append((step, needs))
    return path


def backpropagate(
    path: Iterable[tuple[Step, list[bool]]],
    seeds: Iterable[tuple[Any, Any]],
    sources: Sequence[Any],
    primal: Callable[[Any], Any] = lambda value: value,
) -> list[Any]:
    """The gradient of each source, given those of some sinks. `primal` gives what rules see."""
    totals: dict[int, Any] = {}
    kept = set(map(id, sources))

    def accumulate(value: Any, gradient: Any) -> None:
        if id(value) in totals:
            gradient = beside(primal(value), operators.apply, "add", totals[id(value)], gradient)
        totals[id(value)] = gradient

    def take(value: Any) -> Any:
        return totals.get(id(value)) if id(value) in kept else totals.pop(id(value), None)

    for sink, seed in seeds:
        accumulate(sink, seed)
    for step, needs in path:
        inputs, outputs = list(map(primal, step.inputs)), list(map(primal, step.outputs))
        incoming = list(map(take, step.outputs))
        outgoing = input_gradients(step.op, step.binding, inputs, outputs, incoming, needs)
        for value, gradient in zip(step.inputs, outgoing, strict=True):
            if gradient is not None:
                accumulate(value, gradient)
    return [
        totals[id(source)]
        if id(source) in totals
        else operators.apply("zeros_like", primal(source))
        for source in sources
    ]
