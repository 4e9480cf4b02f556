"""Kernels for functions of one tensor."""

from typing import Any

import numpy as np

from opforge_kernels.numpy.core import identity
from opforge_kernels.numpy.error_function import erf, erfc
from opforge_kernels.numpy.pointwise import BASELINE, Array, dtypes, quiet, unary
from opforge_kernels.numpy.widening import widened
from opforge_ops import elementwise, trigonometry
from opforge_ops.library import COMPLEX, FLOATS, SIGNED

elementwise.Neg.kernel(unary(np.negative), priority=BASELINE)
elementwise.Abs.kernel(unary(np.absolute), priority=BASELINE)
elementwise.Square.kernel(unary(np.square), priority=BASELINE)
elementwise.Sqrt.kernel(unary(np.sqrt), priority=BASELINE)
elementwise.Reciprocal.kernel(unary(np.reciprocal), T=dtypes(FLOATS, COMPLEX), priority=BASELINE)
elementwise.Exp.kernel(unary(np.exp), priority=BASELINE)
elementwise.Expm1.kernel(unary(np.expm1), priority=BASELINE)
elementwise.Log.kernel(unary(np.log), priority=BASELINE)
elementwise.Log1p.kernel(unary(np.log1p), priority=BASELINE)
elementwise.Sin.kernel(unary(np.sin), priority=BASELINE)
elementwise.Cos.kernel(unary(np.cos), priority=BASELINE)
elementwise.Tanh.kernel(unary(np.tanh), priority=BASELINE)
elementwise.Erf.kernel(widened(erf), priority=BASELINE)
elementwise.Erfc.kernel(widened(erfc), priority=BASELINE)
elementwise.Sign.kernel(unary(np.sign), priority=BASELINE)
elementwise.Floor.kernel(unary(np.floor), priority=BASELINE)
elementwise.Ceil.kernel(unary(np.ceil), priority=BASELINE)
elementwise.Round.kernel(unary(np.rint), T=dtypes(FLOATS, COMPLEX), priority=BASELINE)
elementwise.Round.kernel(identity, T=dtypes(SIGNED), priority=BASELINE)
elementwise.Rint.kernel(unary(np.rint), priority=BASELINE)

trigonometry.Tan.kernel(unary(np.tan), priority=BASELINE)
trigonometry.Asin.kernel(unary(np.arcsin), priority=BASELINE)
trigonometry.Acos.kernel(unary(np.arccos), priority=BASELINE)
trigonometry.Atan.kernel(unary(np.arctan), priority=BASELINE)
trigonometry.Sinh.kernel(unary(np.sinh), priority=BASELINE)
trigonometry.Cosh.kernel(unary(np.cosh), priority=BASELINE)
trigonometry.Asinh.kernel(unary(np.arcsinh), priority=BASELINE)
trigonometry.Acosh.kernel(unary(np.arccosh), priority=BASELINE)
trigonometry.Atanh.kernel(unary(np.arctanh), priority=BASELINE)


@trigonometry.Atan2.kernel(priority=BASELINE)
@quiet
def atan2(y: Array, x: Array) -> Any:
    return np.arctan2(y, x)


@elementwise.Rsqrt.kernel(priority=BASELINE)
@widened
def rsqrt(x: Array) -> Any:
    return 1 / np.sqrt(x)


@elementwise.Log1p.kernel(T=dtypes(COMPLEX), priority=BASELINE)
@widened
def log1p_complex(z: Array) -> Any:
    """NumPy adds 1 first, which loses a small real part."""
    x, y = z.real, z.imag
    near_zero = 0.5 * np.log1p(x * (2 + x) + y * y) + 1j * np.arctan2(y, 1 + x)
    return np.where(abs(z) < 0.5, near_zero, np.log1p(z))
