"""Fourier transforms, and the parts of the complex values that they give.

ONNX's ops take no complex numbers, so the ops that give one write nothing. An op that makes real
numbers of it writes the whole chain, with a last axis for the two parts.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops.complex_numbers import PART_TYPES
from opforge_ops.library import ops
from opforge_ops.onnx.exporters.operands import cast, int64, number, rank


def _parts(onnx: Writer, z: of.Value) -> Any:
    if z.node.op not in _SOURCES:
        raise NotImplementedError(f"a complex value from {z.node.op.name}")
    return _SOURCES[z.node.op](onnx, *z.node.inputs)


def _complex(onnx: Writer, real: of.Value, imag: of.Value) -> Any:
    parts = (onnx.Expand(x, onnx.Shape(other)) for x, other in [(real, imag), (imag, real)])
    return onnx.Concat(*(onnx.Unsqueeze(x, [-1]) for x in parts), axis=-1)


def _conj(onnx: Writer, z: of.Value) -> Any:
    return onnx.Mul(_parts(onnx, z), np.array([1, -1], PART_TYPES[z.dtype.name]))


def _fft(onnx: Writer, z: of.Value) -> Any:
    return onnx.DFT(_parts(onnx, z), None, rank(z) - 1)


def _ifft(onnx: Writer, z: of.Value) -> Any:
    return onnx.DFT(_parts(onnx, z), None, rank(z) - 1, inverse=1)


def _rfft(onnx: Writer, x: of.Value, fft_length: of.Value) -> Any:
    length = onnx.Squeeze(int64(onnx, fft_length))
    return onnx.DFT(onnx.Unsqueeze(x, [-1]), length, rank(x) - 1, onesided=1)


_SOURCES: dict[of.Op, Callable[..., Any]] = {
    ops.complex: _complex,
    ops.conj: _conj,
    ops.fft: _fft,
    ops.ifft: _ifft,
    ops.rfft: _rfft,
}
for _op in _SOURCES:
    exporter(_op)(lambda onnx, *inputs: None)


@exporter(ops.real)
def real(onnx: Writer, z: of.Value) -> Any:
    return onnx.Gather(_parts(onnx, z), 0, axis=-1)


@exporter(ops.imag)
def imag(onnx: Writer, z: of.Value) -> Any:
    return onnx.Gather(_parts(onnx, z), 1, axis=-1)


@exporter(ops.complex_abs)
def complex_abs(onnx: Writer, z: of.Value, *, Tout: of.DType) -> Any:
    """In double precision, where the squares of single floats neither overflow nor vanish."""
    parts = cast(onnx, _parts(onnx, z), Tout, "float64")
    return cast(onnx, onnx.ReduceL2(parts, [rank(z)], keepdims=0), "float64", Tout)


@exporter(ops.irfft)
def irfft(onnx: Writer, z: of.Value, fft_length: of.Value, *, Treal: of.DType) -> Any:
    """Older runtimes have no one-sided inverse. A bin that has a conjugate counts twice instead."""
    length, axis = int64(onnx, fft_length), rank(z) - 1
    bins = onnx.Slice(_parts(onnx, z), [0], onnx.Add(onnx.Div(length, 2), 1), [axis])
    places = onnx.Range(0, onnx.Gather(onnx.Shape(bins), axis), 1)
    is_single = onnx.Equal(onnx.Mod(onnx.Mul(places, 2), length), 0)
    weights = onnx.Unsqueeze(onnx.Where(is_single, number(1, Treal), number(2, Treal)), [-1])
    signal = onnx.DFT(onnx.Mul(bins, weights), onnx.Squeeze(length), axis, inverse=1)
    return onnx.Gather(signal, 0, axis=-1)
