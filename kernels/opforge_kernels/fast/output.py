"""The end that products, convolutions and pools share: bias, addend and activation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opforge_kernels.fast import arrays, jobs
from opforge_kernels.fast.base import Allocate, Prepared
from opforge_kernels.numpy.pointwise import Array


def fit(addends: Sequence[Array], shape: tuple[int, ...]) -> bool:
    """Whether adding them leaves the shape as it is."""
    return all(np.broadcast_shapes(x.shape, shape) == shape for x in addends)


def describe(columns: int, addends: Sequence[Array], attrs: Mapping[str, Any]) -> jobs.Output:
    """An op with no bias gets one of -0.0, which changes nothing."""
    bias = arrays.dense(attrs["bias"]) if "bias" in attrs else np.full(columns, -0.0, np.float32)
    activation = jobs.ACTIVATIONS.index(attrs.get("activation", "None"))
    return jobs.Output("y", columns, bias, "addend" if addends else None, activation)


def filled_by(launch: Callable[..., None], shape: tuple[int, ...], dense: bool) -> Prepared:
    """`launch` takes `x`, made dense if that is asked for, and what `describe` names."""

    def call(allocate: Allocate, x: Array, addend: Array | None = None) -> Array:
        if addend is not None:
            addend = arrays.dense(
                addend if addend.shape == shape else np.broadcast_to(addend, shape)
            )
        y = allocate(shape)
        launch(x=arrays.dense(x) if dense else x, addend=addend, y=y)
        return y

    return call
