"""Checks on the sizes that a compiler leaves open, which the op's shape function could not make.

Such a size is a symbol in PyTorch and JAX, and a scalar array in TensorFlow. A comparison that the
compiler cannot decide raises, and the call then goes to the NumPy kernel, which sees every size.
"""

from collections.abc import Iterable
from typing import Any

from opforge_kernels.array_api.base import Array, Namespace


def is_known(size: Any) -> bool:
    return isinstance(size, int)


def is_empty(x: Array) -> bool:
    """Whether it is known to have no elements."""
    return 0 in filter(is_known, x.shape)


def require(holds: Any, claim: str) -> None:
    if not holds:
        raise ValueError(f"the sizes do not show that {claim}")


def matched(
    xp: Namespace, x: Array, y: Array, axes: Iterable[tuple[int, int]]
) -> tuple[Array, Array]:
    """The same arrays, if an axis of `x` and its partner in `y` prove equal when the program runs.

    Two sizes are equal if each broadcasts to the other, and every library checks that.
    """
    doubtful = [(i, j) for i, j in axes if not (is_known(x.shape[i]) and is_known(y.shape[j]))]
    if not doubtful:
        return x, y
    x_shape, y_shape = list(x.shape), list(y.shape)
    for i, j in doubtful:
        x_shape[i], y_shape[j] = y.shape[j], x.shape[i]
    return xp.broadcast_to(x, tuple(x_shape)), xp.broadcast_to(y, tuple(y_shape))


def leading(count: int) -> list[tuple[int, int]]:
    """The first axes of two arrays, as partners for `matched`."""
    return [(axis, axis) for axis in range(count)]
