"""The reverse walk, over the calls on a tape or the nodes of a graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from opforge.core.call import BoundCall
from opforge.core.handlers import handler_of
from opforge.data import operators
from opforge.data.libraries import DeviceScope, device_scope
from opforge.support.scope import contained


class Step(NamedTuple):
    """A call that a gradient may pass through. Gradients are added up under keys."""

    call: BoundCall
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    needs: Sequence[bool]
    input_keys: Sequence[Any]
    output_keys: Sequence[Any]


def backpropagate(
    steps: Sequence[Step], seeds: Iterable[tuple[Any, Any]], sources: Sequence[tuple[Any, Any]]
) -> list[Any]:
    """The gradient of each source. A seed is a key and a gradient; a source, a key and a value."""
    totals: dict[int, Any] = {}  # by identity, since `==` on tensors compares elements
    kept = {id(key) for key, _ in sources}

    def accumulate(key: Any, gradient: Any) -> None:
        if id(key) in totals:
            gradient = beside(key, operators.apply, "add", totals[id(key)], gradient)
        totals[id(key)] = gradient

    for key, seed in seeds:
        accumulate(key, seed)
    for call, inputs, outputs, needs, input_keys, output_keys in reversed(steps):
        keys = list(map(id, output_keys))
        if not totals.keys().isdisjoint(keys):
            incoming = [totals.get(key) if key in kept else totals.pop(key, None) for key in keys]
            outgoing = call.op.derivative.vjp(call, inputs, outputs, incoming, needs)
            for key, gradient in zip(input_keys, outgoing, strict=True):
                if gradient is not None:
                    accumulate(key, gradient)
    return [
        totals[id(key)] if id(key) in totals else operators.apply("zeros_like", value)
        for key, value in sources
    ]


@contained
def beside(value: Any, function: Any, *args: Any) -> Any:
    """Make the calls of a gradient at `value`, whose rules know nothing of devices."""
    device, fallback, _ = device_scope.get()
    device_scope.set(DeviceScope(device or handler_of(value).placement_of(value), fallback, True))
    return function(*args)
