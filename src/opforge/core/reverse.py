"""The reverse walk, over the calls on a tape or the nodes of a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from opforge.core.call import BoundCall
from opforge.core.handlers import HANDLERS
from opforge.data import operators
from opforge.data.libraries import DeviceScope, device_scope
from opforge.support.scope import contained

T = TypeVar("T")


class Step(NamedTuple):
    """A call that a gradient may pass through. Gradients are added up under keys."""

    call: BoundCall
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    needs: Sequence[bool]
    input_keys: Sequence[Any]
    output_keys: Sequence[Any]


def backpropagate(
    steps: Sequence[Step], seeds: Iterable[tuple[Any, Any]], sources: Iterable[Any]
) -> dict[int, Any]:
    """A seed is a key with its gradient. `gradient_in` reads a source's from the result."""
    return beside(None, _walk, steps, seeds, set(map(id, sources)))


def _walk(
    steps: Sequence[Step], seeds: Iterable[tuple[Any, Any]], kept: set[int]
) -> dict[int, Any]:
    totals: dict[int, Any] = {}  # by identity, since `==` on tensors compares elements

    def accumulate(pairs: Iterable[tuple[Any, Any]]) -> None:
        for key, gradient in pairs:
            if gradient is not None and key is not None:
                if id(key) in totals:
                    gradient = beside(key, operators.apply, "add", totals[id(key)], gradient)
                totals[id(key)] = gradient

    accumulate(seeds)
    for call, inputs, outputs, needs, input_keys, output_keys in reversed(steps):
        incoming, is_reached = [], False
        for key in map(id, output_keys):
            is_reached |= key in totals
            incoming.append(totals.get(key) if key in kept else totals.pop(key, None))
        if is_reached:
            outgoing = call.op.derivative.vjp(call, inputs, outputs, incoming, needs)
            accumulate(zip(input_keys, outgoing))  # noqa: B905 (both follow the inputs)
    return totals


def gradient_in(totals: dict[int, Any], key: Any, value: Any) -> Any:
    return totals[id(key)] if id(key) in totals else operators.apply("zeros_like", value)


def beside(value: Any, function: Callable[..., T], *args: Any) -> T:
    """Make the calls of a gradient at `value`, whose rules know nothing of devices."""
    scope = device_scope.get()
    device = scope.device or HANDLERS[type(value)].placement_of(value)
    if scope.host_data_follows and device is scope.device:
        return function(*args)
    return _within(DeviceScope(device, scope.fallback, True), function, args)


@contained
def _within(scope: DeviceScope, function: Callable[..., T], args: Sequence[Any]) -> T:
    device_scope.set(scope)
    return function(*args)
