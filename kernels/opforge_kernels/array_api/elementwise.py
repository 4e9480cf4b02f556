"""Kernels for functions of one tensor, and Cast.

Most leave complex numbers to NumPy, since the libraries disagree on infinities and branch cuts.
"""

from opforge_kernels.array_api.base import (
    ARRAY_API,
    COMPLEX,
    FLOATS,
    INTEGERS,
    PLAIN,
    Array,
    Namespace,
    NativeType,
    quiet,
    unary,
    widened,
)
from opforge_kernels.array_api.complex_numbers import by_parts
from opforge_kernels.numpy.core import identity
from opforge_kernels.numpy.pointwise import dtypes
from opforge_ops import elementwise, trigonometry
from opforge_ops.casting import Cast
from opforge_ops.library import SIGNED

elementwise.Abs.kernel(unary("abs"), **ARRAY_API)
elementwise.Square.kernel(unary("square"), **ARRAY_API)
elementwise.Sqrt.kernel(unary("sqrt"), **ARRAY_API, T=FLOATS)
elementwise.Reciprocal.kernel(unary("reciprocal"), **ARRAY_API, T=FLOATS)
elementwise.Exp.kernel(unary("exp"), **ARRAY_API, T=FLOATS)
elementwise.Expm1.kernel(widened(unary("expm1")), **ARRAY_API, T=FLOATS)
elementwise.Log.kernel(unary("log"), **ARRAY_API, T=FLOATS)
elementwise.Log1p.kernel(unary("log1p"), **ARRAY_API, T=FLOATS)
elementwise.Sin.kernel(unary("sin"), **ARRAY_API, T=FLOATS)
elementwise.Cos.kernel(unary("cos"), **ARRAY_API, T=FLOATS)
elementwise.Tanh.kernel(unary("tanh"), **ARRAY_API, T=FLOATS)
elementwise.Sign.kernel(unary("sign"), **ARRAY_API, T="realnumbertype")
elementwise.Floor.kernel(unary("floor"), **ARRAY_API)
elementwise.Ceil.kernel(unary("ceil"), **ARRAY_API)
elementwise.Round.kernel(widened(unary("round")), **ARRAY_API, T=FLOATS)
elementwise.Round.kernel(identity, **ARRAY_API, T=dtypes(SIGNED))
elementwise.Rint.kernel(widened(unary("round")), **ARRAY_API)

trigonometry.Tan.kernel(widened(unary("tan")), **ARRAY_API, T=FLOATS)
trigonometry.Asin.kernel(widened(unary("asin")), **ARRAY_API, T=FLOATS)
trigonometry.Acos.kernel(widened(unary("acos")), **ARRAY_API, T=FLOATS)
trigonometry.Atan.kernel(widened(unary("atan")), **ARRAY_API, T=FLOATS)
trigonometry.Sinh.kernel(widened(unary("sinh")), **ARRAY_API, T=FLOATS)
trigonometry.Cosh.kernel(widened(unary("cosh")), **ARRAY_API, T=FLOATS)
trigonometry.Asinh.kernel(widened(unary("asinh")), **ARRAY_API, T=FLOATS)
trigonometry.Acosh.kernel(widened(unary("acosh")), **ARRAY_API, T=FLOATS)
trigonometry.Atanh.kernel(widened(unary("atanh")), **ARRAY_API, T=FLOATS)


@trigonometry.Atan2.kernel(**ARRAY_API)
@widened
def atan2(y: Array, x: Array, *, xp: Namespace) -> Array:
    return xp.atan2(y, x)


@elementwise.Neg.kernel(**ARRAY_API)
def negative(x: Array, *, xp: Namespace) -> Array:
    return by_parts(xp, xp.negative, x)


@elementwise.Rsqrt.kernel(**ARRAY_API, T=FLOATS)
@widened
def rsqrt(x: Array, *, xp: Namespace) -> Array:
    return 1 / xp.sqrt(x)


@Cast.kernel(**ARRAY_API, SrcT=PLAIN, DstT=PLAIN, Truncate=False)
@quiet
def cast(x: Array, *, DstT: NativeType, xp: Namespace) -> Array:
    return xp.astype(x, DstT, copy=False)


@Cast.kernel(**ARRAY_API, SrcT=COMPLEX, DstT=[*FLOATS, *INTEGERS, "bool"], Truncate=False)
def cast_real_part(z: Array, *, DstT: NativeType, xp: Namespace) -> Array:
    return cast(xp.real(z), DstT=DstT, xp=xp)
