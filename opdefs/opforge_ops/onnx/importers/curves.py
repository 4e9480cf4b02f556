"""The weight that interpolation gives a pixel, by its distance from the point that is wanted."""

from collections.abc import Callable
from typing import Any

from opforge_ops.library import ops


def linear(distance: Any) -> Any:
    return ops.maximum(1 - distance, 0)


def cubic(a: float) -> Callable[[Any], Any]:
    def weight(d: Any) -> Any:
        near = (d - 1) * ((d * (a + 2) - 1) * d - 1)
        far = (d - 1) * ops.square(ops.minimum(d, 2) - 2) * a
        return ops.select_v2(d <= 1, near, far)

    return weight


def choose(name: str, value: str, choices: dict[str, Any]) -> Any:
    """What an attribute stands for."""
    if value not in choices:
        raise NotImplementedError(f"{name}={value!r}")
    return choices[value]
