"""Turns ufuncs and formulas into kernels that work element by element, without warnings."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opforge_kernels.numpy.quiet import QUIET

Array: TypeAlias = NDArray[Any]
Kernel: TypeAlias = Callable[..., Any]

BASELINE = -2
"""The priority of the standard kernels, so that a user's, at 0, beats them in every library."""


def dtypes(*type_sets: str) -> list[str]:
    """The names in the library's type sets, as a kernel's constraint takes them."""
    return ", ".join(type_sets).split(", ")


def unary(ufunc: np.ufunc) -> Kernel:
    def kernel(x: Array) -> Any:
        return QUIET.copy().run(ufunc, x)

    kernel.__name__ = kernel.__qualname__ = ufunc.__name__
    return kernel


def binary(ufunc: np.ufunc) -> Kernel:
    def kernel(x: Array, y: Array) -> Any:
        return QUIET.copy().run(ufunc, x, y)

    kernel.__name__ = kernel.__qualname__ = ufunc.__name__
    return kernel


def quiet(function: Kernel) -> Kernel:
    @functools.wraps(function)
    def kernel(*inputs: Any, **attrs: Any) -> Any:
        return QUIET.copy().run(function, *inputs, **attrs)

    return kernel
