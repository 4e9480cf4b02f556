"""Kernels for functions of one tensor."""

from typing import Any

import numpy as np

from opforge_kernels.numpy.core import identity
from opforge_kernels.numpy.error_function import erf, erfc
from opforge_kernels.numpy.pointwise import BASELINE, Array, dtypes, unary
from opforge_kernels.numpy.widening import widened
from opforge_ops import elementwise
from opforge_ops.library import COMPLEX, FLOATS, SIGNED

elementwise.Neg.kernel(unary(np.negative))
elementwise.Abs.kernel(unary(np.absolute))
elementwise.Square.kernel(unary(np.square))
elementwise.Sqrt.kernel(unary(np.sqrt))
elementwise.Reciprocal.kernel(unary(np.reciprocal), T=dtypes(FLOATS, COMPLEX))
elementwise.Exp.kernel(unary(np.exp))
elementwise.Log.kernel(unary(np.log))
elementwise.Log1p.kernel(unary(np.log1p))
elementwise.Sin.kernel(unary(np.sin))
elementwise.Cos.kernel(unary(np.cos))
elementwise.Tanh.kernel(unary(np.tanh), priority=BASELINE)
elementwise.Erf.kernel(widened(erf), priority=BASELINE)
elementwise.Erfc.kernel(widened(erfc))
elementwise.Sign.kernel(unary(np.sign))
elementwise.Floor.kernel(unary(np.floor))
elementwise.Ceil.kernel(unary(np.ceil))
elementwise.Round.kernel(unary(np.rint), T=dtypes(FLOATS, COMPLEX))
elementwise.Round.kernel(identity, T=dtypes(SIGNED))


@elementwise.Rsqrt.kernel
@widened
def rsqrt(x: Array) -> Any:
    return 1 / np.sqrt(x)


@elementwise.Log1p.kernel(T=dtypes(COMPLEX))
@widened
def log1p_complex(z: Array) -> Any:
    """NumPy adds 1 first, which loses a small real part."""
    x, y = z.real, z.imag
    near_zero = 0.5 * np.log1p(x * (2 + x) + y * y) + 1j * np.arctan2(y, 1 + x)
    return np.where(abs(z) < 0.5, near_zero, np.log1p(z))
