"""Kernels for Fourier transforms. NumPy's refuse an axis of size 0."""

import numpy as np

import opforge as of
from opforge_kernels.numpy.pointwise import BASELINE, Array, quiet
from opforge_ops.fourier import FFT, IFFT, IRFFT, RFFT, bin_count


@FFT.kernel(priority=BASELINE)
@quiet
def fft(z: Array) -> Array:
    return np.fft.fft(z) if z.size else z


@IFFT.kernel(priority=BASELINE)
@quiet
def ifft(z: Array) -> Array:
    return np.fft.ifft(z) if z.size else z


@RFFT.kernel(priority=BASELINE)
@quiet
def rfft(x: Array, fft_length: Array, *, Tcomplex: of.DType) -> Array:
    length = fft_length.item()
    if x.size and length:
        return np.fft.rfft(x, length)
    return np.zeros((*x.shape[:-1], bin_count(length)), Tcomplex.numpy)


@IRFFT.kernel(priority=BASELINE)
@quiet
def irfft(z: Array, fft_length: Array, *, Treal: of.DType) -> Array:
    length = fft_length.item()
    if z.size and length:
        return np.fft.irfft(z, length)
    return np.zeros((*z.shape[:-1], length), Treal.numpy)
