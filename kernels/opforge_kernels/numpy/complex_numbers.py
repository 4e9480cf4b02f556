"""Kernels for complex numbers and their parts."""

import numpy as np

import opforge as of
from opforge_kernels.numpy.pointwise import BASELINE, Array, unary
from opforge_ops.complex_numbers import Complex, ComplexAbs, Conj, Imag, Real

Conj.kernel(unary(np.conjugate), priority=BASELINE)
ComplexAbs.kernel(unary(np.absolute), priority=BASELINE)


@Real.kernel(priority=BASELINE)
def real(z: Array) -> Array:
    return z.real.copy()


@Imag.kernel(priority=BASELINE)
def imag(z: Array) -> Array:
    return z.imag.copy()


@Complex.kernel(priority=BASELINE)
def from_parts(real: Array, imag: Array, *, Tout: of.DType) -> Array:
    """`real + 1j * imag` would turn an infinite part into NaN, and lose the sign of a zero."""
    z = np.empty(np.broadcast_shapes(real.shape, imag.shape), Tout.numpy)
    z.real, z.imag = real, imag
    return z
