"""Discrete Fourier transforms along the last axis. The inverse ones divide by the length."""

from typing import Any

import numpy as np

import opforge as of
from opforge_ops.arrays.strided import getitem
from opforge_ops.complex_numbers import PART_TYPES
from opforge_ops.library import COMPLEX, declare, ops
from opforge_ops.shape_rules import Constant, not_negative
from opforge_ops.sizes import as_scalar, shaped_like


def bin_count(length: int) -> int:
    """How many frequencies determine a real signal of this length."""
    return length // 2 + 1 if length else 0


def _complex_transform(op: of.Op) -> of.Op:
    return (
        op.attr(f"Tcomplex: {{{COMPLEX}}} = complex64")
        .input("input: Tcomplex[..., n]")
        .output("output: Tcomplex[..., n]")
        .batched()
        .saves()
        .linear("input")
    )


FFT = _complex_transform(declare("FFT")).doc("""The Fourier transform along the last axis.

    >>> of.ops.fft([1 + 0j, 2])
    Tensor([ 3.+0.j, -1.+0.j], dtype=complex64)
    """)


@FFT.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.mul(IFFT(dy), ops.cast(_length(dy), ctx.attrs["Tcomplex"]))


IFFT = _complex_transform(declare("IFFT")).doc("""The inverse of FFT.

    >>> of.ops.ifft([3 + 0j, -1])
    Tensor([1.+0.j, 2.+0.j], dtype=complex64)
    """)


@IFFT.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.real_div(FFT(dy), ops.cast(_length(dy), ctx.attrs["Tcomplex"]))


def _same_precision(*, Treal: of.DType, Tcomplex: of.DType) -> None:
    if Treal != PART_TYPES[Tcomplex.name]:
        raise ValueError(f"Treal is {Treal} and Tcomplex {Tcomplex}, which differ in precision")


def _real_transform(op: of.Op, source: str, target: str) -> of.Op:
    return (
        op.attr("Treal: {float, double} = float")
        .attr(f"Tcomplex: {{{COMPLEX}}} = complex64")
        .input(f"input: {source}[..., _]")
        .input("fft_length: int32[1]")
        .output(f"output: {target}")
        .check(_same_precision)
        .saves("fft_length")
        .linear("input")
    )


def _signal_shape(input: of.Shape, fft_length: of.Shape, *, fft_length_value: Constant) -> of.Shape:
    last = [None] if fft_length_value is None else not_negative("fft_length", fft_length_value)
    return input[:-1] + of.Shape(last)


def _spectrum_shape(
    input: of.Shape, fft_length: of.Shape, *, fft_length_value: Constant
) -> of.Shape:
    if fft_length_value is None:
        return input[:-1] + of.Shape([None])
    return input[:-1] + of.Shape(map(bin_count, not_negative("fft_length", fft_length_value)))


RFFT = (
    _real_transform(declare("RFFT"), "Treal", "Tcomplex")
    .shape_fn(_spectrum_shape)
    .sample([[1, 2, 4, 3], [0, -1, 5, 2]], [4])
    .sample(np.array([1.0, 2, 4, 3]), [3], Tcomplex="complex128")
    .sample([1, 2, 4], [6])
    .sample([[], []], [2])
    .sample([1, 2], [0])
    .doc("""The first `fft_length // 2 + 1` values of the Fourier transform of a real signal.

    The others are their conjugates. The last axis is first cropped to `fft_length`, or padded
    with zeros. A float64 input needs `Tcomplex="complex128"`.

    >>> of.ops.rfft([1.0, 2.0, 3.0, 4.0], [4])
    Tensor([10.+0.j, -2.+2.j, -2.+0.j], dtype=complex64)
    """)
)


@RFFT.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    x, fft_length = ctx.inputs
    scaled = ops.real_div(dy, _shares(dy, fft_length))
    return _fitted(IRFFT(scaled, fft_length, Treal=ctx.attrs["Treal"]), x), None


IRFFT = (
    _real_transform(declare("IRFFT"), "Tcomplex", "Treal")
    .shape_fn(_signal_shape)
    .sample([[1 + 1j, 2 - 1j, 3j], [2, -1j, 4 + 2j]], [4])
    .sample(np.array([1 + 1j, 2 - 1j, 3j]), [3], Treal="float64")
    .sample([1 + 1j, 2 - 1j], [7])
    .sample([[], []], [2])
    .sample([1, 2], [0])
    .doc("""The inverse of RFFT: the real signal of length `fft_length` that has this spectrum.

    The last axis is first cropped to `fft_length // 2 + 1`, or padded with zeros. A complex128
    input needs `Treal="float64"`.

    >>> of.ops.irfft([10, -2 + 2j, -2], [4])
    Tensor([1., 2., 3., 4.], dtype=float32)
    """)
)


@IRFFT.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    z, fft_length = ctx.inputs
    spectrum = RFFT(dy, fft_length, Tcomplex=ctx.attrs["Tcomplex"])
    return _fitted(ops.mul(spectrum, _shares(spectrum, fft_length)), z), None


def _length(x: Any) -> Any:
    size = of.shape_of(x)[-1]
    return np.int32(size) if isinstance(size, int) else getitem(ops.shape(x), -1)


def _shares(spectrum: Any, fft_length: Any) -> Any:
    """The weight of each bin in IRFFT. All but the outermost stand for their conjugates too."""
    dtype, length = of.dtype_of(spectrum), as_scalar(fft_length)
    is_single = ops.equal(ops.floor_mod(ops.mul(ops.range(0, _length(spectrum), 1), 2), length), 0)
    return ops.real_div(ops.cast(ops.select_v2(is_single, 1, 2), dtype), ops.cast(length, dtype))


def _fitted(x: Any, like: Any) -> Any:
    """`x`, with its last axis cropped or padded with zeros to the size of that of `like`."""
    size = of.shape_of(like)[-1]
    if not (isinstance(size, int) and size == of.shape_of(x)[-1]):
        x = getitem(ops.concat_v2([x, ops.zeros_like(like)], -1), np.s_[..., : _length(like)])
    return shaped_like(x, like)
