"""Kernels for arithmetic on two or more tensors."""

import functools
from typing import Any

import numpy as np

from opforge_kernels.numpy import strings
from opforge_kernels.numpy.pointwise import BASELINE, Array, binary, dtypes, quiet
from opforge_kernels.numpy.widening import widen
from opforge_ops import arithmetic, division
from opforge_ops.library import COMPLEX, FLOATS, INTEGERS, SIGNED

arithmetic.Add.kernel(binary(np.add), T=dtypes(FLOATS, SIGNED, "uint8", COMPLEX), priority=BASELINE)
arithmetic.Add.kernel(strings.joined, T="string", priority=BASELINE)
arithmetic.AddV2.kernel(binary(np.add), priority=BASELINE)
arithmetic.Sub.kernel(binary(np.subtract), priority=BASELINE)
arithmetic.Mul.kernel(binary(np.multiply), priority=BASELINE)
arithmetic.RealDiv.kernel(binary(np.divide), T=dtypes(FLOATS, COMPLEX), priority=BASELINE)
arithmetic.FloorMod.kernel(binary(np.remainder), T=dtypes(FLOATS), priority=BASELINE)
arithmetic.Pow.kernel(binary(np.power), priority=BASELINE)
arithmetic.Maximum.kernel(binary(np.maximum), priority=BASELINE)
arithmetic.Minimum.kernel(binary(np.minimum), priority=BASELINE)
division.Div.kernel(binary(np.divide), T=dtypes(FLOATS, COMPLEX), priority=BASELINE)


@arithmetic.AddN.kernel(priority=BASELINE)
@quiet
def add_n(inputs: list[Array]) -> Any:
    first, *others = inputs
    if len(others) < 2:
        return functools.reduce(np.add, inputs)
    # A running total of 16 bits would soon be too coarse to take in another term.
    return functools.reduce(np.add, others, widen(first)).astype(first.dtype, copy=False)


@arithmetic.FloorDiv.kernel(T=dtypes(FLOATS), priority=BASELINE)
@quiet
def floor_div(x: Array, y: Array) -> Any:
    return np.floor(x / y)  # 1 // 0.1 is 9 in NumPy, but 10 in TensorFlow


@arithmetic.FloorDiv.kernel(T=dtypes(INTEGERS), priority=BASELINE)
@quiet
def floor_div_integers(x: Array, y: Array) -> Any:
    _refuse_division_by_zero(x, y)
    return x // y


@arithmetic.FloorMod.kernel(T=dtypes(INTEGERS), priority=BASELINE)
@quiet
def floor_mod_integers(x: Array, y: Array) -> Any:
    _refuse_division_by_zero(x, y)
    return x % y


@division.DivNoNan.kernel(priority=BASELINE)
@quiet
def div_no_nan(x: Array, y: Array) -> Any:
    return np.where(y == 0, np.zeros((), x.dtype), x / y)


@division.TruncateDiv.kernel(T=dtypes(FLOATS), priority=BASELINE)
@quiet
def truncate_div(x: Array, y: Array) -> Any:
    return np.trunc(x / y)


@division.Div.kernel(T=dtypes(INTEGERS), priority=BASELINE)
@division.TruncateDiv.kernel(T=dtypes(INTEGERS), priority=BASELINE)
@quiet
def truncate_div_integers(x: Array, y: Array) -> Any:
    return (x - truncate_mod(x, y)) // y


@division.Mod.kernel(priority=BASELINE)
@division.TruncateMod.kernel(priority=BASELINE)
@quiet
def truncate_mod(x: Array, y: Array) -> Any:
    if x.dtype.kind in "iu":
        _refuse_division_by_zero(x, y)
    return np.fmod(x, y)


def _refuse_division_by_zero(x: Array, y: Array) -> None:
    if x.size and not y.all():
        raise ValueError("integer division by zero")


@arithmetic.SquaredDifference.kernel(priority=BASELINE)
@quiet
def squared_difference(x: Array, y: Array) -> Any:
    difference = x - y
    difference *= difference.conj() if x.dtype.kind == "c" else difference
    return difference
