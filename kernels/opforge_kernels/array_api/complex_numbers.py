"""Kernels for complex numbers and their parts."""

import math

from opforge_kernels.array_api.base import (
    ARRAY_API,
    Array,
    Namespace,
    NativeType,
    is_complex,
    quiet,
    unary,
)
from opforge_kernels.array_api.extensions import extension
from opforge_kernels.numpy.pointwise import Kernel
from opforge_ops.complex_numbers import Complex, ComplexAbs, Conj, Imag, Real

Conj.kernel(unary("conj"), **ARRAY_API)
Real.kernel(unary("real"), **ARRAY_API)
Imag.kernel(unary("imag"), **ARRAY_API)


@ComplexAbs.kernel(**ARRAY_API)
@quiet
def magnitude(z: Array, *, xp: Namespace) -> Array:
    return xp.hypot(xp.real(z), xp.imag(z))  # XLA's `abs` goes wrong if one part is NaN


@Complex.kernel(**ARRAY_API)
@quiet
def from_parts(real: Array, imag: Array, *, Tout: NativeType, xp: Namespace) -> Array:
    """`real + 1j * imag` would turn an infinite part into NaN, and lose the sign of a zero."""
    if own := extension(xp, "complex"):
        return own(*xp.broadcast_arrays(real, imag))
    z = xp.astype(xp.abs(imag), Tout) * 1j
    z = xp.where(xp.isinf(imag), xp.full_like(z, complex(0, math.inf)), z)
    z = xp.where(xp.isnan(imag), xp.full_like(z, complex(0, math.nan)), z)
    z = z + xp.astype(xp.abs(real), Tout)
    z = xp.where(xp.signbit(imag), xp.conj(z), z)
    return xp.where(xp.signbit(real), -xp.conj(z), z)


@quiet
def by_parts(xp: Namespace, function: Kernel, *terms: Array) -> Array:
    """A sum or a difference. PyTorch first multiplies by 1 + 0j, which makes NaN of infinity."""
    if is_complex(terms[0].dtype) and (join := extension(xp, "complex")):
        return join(function(*map(xp.real, terms)), function(*map(xp.imag, terms)))
    return function(*terms)
