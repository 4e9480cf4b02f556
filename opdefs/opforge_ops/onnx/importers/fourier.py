"""Fourier transforms. ONNX has a last axis for the parts of a number: one if it is real, or two."""

from typing import Any

from onnx.helper import tensor_dtype_to_np_dtype

from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import (
    count_to,
    integers,
    known,
    position,
    rank,
    scalar,
    shaped,
    size,
    vector,
)
from opforge_ops.precision import cast, widened


@importer("DFT")
def dft(x: Any, dft_length: Any = None, axis: Any = -2, *, inverse: int, onesided: int) -> Any:
    axis = scalar(integers(axis))
    signal = _swapped(widened(x), axis)
    if dft_length is not None:
        length = scalar(integers(dft_length))
    else:
        length = 2 * (size(signal, -2) - 1) if inverse and onesided else size(signal, -2)
    if dft_length is not None and not (inverse and onesided):
        signal = signal[..., :length, :]
        signal = _padded(signal, -2, length - size(signal, -2))
    transform = _inverse if inverse else _forward
    return cast(_swapped(transform(signal, length, onesided), axis), x.dtype)


@importer("STFT")
def stft(
    x: Any, frame_step: Any, window: Any = None, frame_length: Any = None, *, onesided: int
) -> Any:
    signal = widened(x[..., None] if rank(x) == 2 else x)  # as PyTorch's exporter writes a real one
    if frame_length is not None:
        length = scalar(integers(frame_length))
    else:
        length = size(signal, 1) if window is None else size(window, 0)
    starts = ops.range(integers(0), size(signal, 1) - length + 1, scalar(integers(frame_step)))
    frames = ops.gather_v2(signal, starts[:, None] + count_to(length), 1)
    if window is not None:
        frames *= ops.reshape(widened(window), vector([length, 1]))
    return cast(_forward(frames, length, onesided), x.dtype)


def _forward(signal: Any, length: Any, onesided: int) -> Any:
    if onesided and signal.shape[-1] == 1:
        return _parts(ops.rfft(signal[..., 0], _fft_length(length), Tcomplex=_whole_type(signal)))
    spectrum = _parts(ops.fft(_joined(signal)))
    return spectrum[..., : length // 2 + 1, :] if onesided else spectrum


def _inverse(spectrum: Any, length: Any, onesided: int) -> Any:
    if onesided:
        return ops.irfft(_joined(spectrum), _fft_length(length), Treal=spectrum.dtype)[..., None]
    return _parts(ops.ifft(_joined(spectrum)))


def _fft_length(length: Any) -> Any:
    if known(length) is not None and not 0 <= known(length) < 2**31:
        raise ValueError(f"a transform cannot have the length {known(length)}")
    return cast(vector([length]), "int32")


def _whole_type(parts: Any) -> str:
    return "complex128" if parts.dtype == "float64" else "complex64"


def _joined(parts: Any) -> Any:
    if parts.shape[-1] not in (1, 2, None):
        raise ValueError(f"the last axis has size {parts.shape[-1]}, but must have 1 or 2")
    pairs = _padded(parts, -1, 2 - size(parts, -1))
    return ops.complex(pairs[..., 0], pairs[..., 1], _whole_type(parts))


def _parts(z: Any) -> Any:
    dtype = "float64" if z.dtype == "complex128" else "float32"
    return ops.pack([ops.real(z, Tout=dtype), ops.imag(z, Tout=dtype)], -1)


def _padded(x: Any, axis: int, count: Any) -> Any:
    if known(count) == 0:
        return x
    pads = [vector([0, count if i == position(axis, rank(x)) else 0]) for i in range(rank(x))]
    sizes = [None if i == position(axis, rank(x)) else n for i, n in enumerate(x.shape)]
    return shaped(ops.pad(x, ops.pack(pads)), sizes)


def _swapped(x: Any, axis: Any) -> Any:
    """With this axis and the last but one swapped. Doing it again undoes it."""
    count = rank(x)
    if known(axis) is not None and position(known(axis), count) == count - 1:
        raise ValueError(f"axis is {known(axis)}, but the last axis holds the parts of a number")
    if known(axis) in (-2, count - 2):
        return x
    # Gathering refuses an axis that is out of range.
    others = integers(range(count - 1))
    chosen = ops.gather_v2(others, ops.select_v2(axis < 0, axis + count, axis), 0)
    order = ops.select_v2(ops.equal(others, chosen), count - 2, others)[:-1]
    swapped = ops.transpose(x, ops.concat_v2([order, vector([chosen, count - 1])], 0))
    return shaped(swapped, [None] * (count - 1) + [x.shape[-1]])


@importer("MelWeightMatrix")
def mel_weight_matrix(*inputs: Any, output_datatype: int) -> Any:
    """Each band is a triangle that rises from one edge to the next, and falls to the one after."""
    bands, length, rate, low, high = (cast(scalar(x), "float64") for x in inputs)
    low, high = ops.log1p(low / 700), ops.log1p(high / 700)  # in proportion to mels
    hertz = 700 * ops.expm1(low + ops.range(0, bands + 2, 1) * ((high - low) / (bands + 2)))
    edges = ops.floor((length + 1) * hertz / rate)
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    offsets = ops.range(0, length // 2 + 1, 1)[:, None] - peak
    widths = ops.maximum(ops.select_v2(offsets < 0, peak - left, right - peak), 1)
    weights = ops.maximum(widths - abs(offsets), 0) / widths
    return ops.cast(weights, tensor_dtype_to_np_dtype(output_datatype))
