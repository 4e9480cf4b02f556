"""Kernels for arithmetic on two or more tensors.

Quotients, remainders and powers of integers have none, since they refuse some values. Nor have
complex ones, on whose infinities and branch cuts the libraries disagree.
"""

import math

from opforge_kernels.array_api.base import (
    ARRAY_API,
    COMPLEX,
    FLOATS,
    Array,
    Namespace,
    binary,
    either,
    greatest_float,
    quiet,
    widen,
    widened,
)
from opforge_kernels.array_api.complex_numbers import by_parts
from opforge_kernels.array_api.extensions import extension
from opforge_kernels.array_api.sizes import leading, matched
from opforge_ops import arithmetic, channels, division

arithmetic.Mul.kernel(binary("multiply"), **ARRAY_API)
arithmetic.RealDiv.kernel(binary("divide"), **ARRAY_API, T=FLOATS)
arithmetic.Pow.kernel(binary("pow"), **ARRAY_API, T=FLOATS)
arithmetic.Maximum.kernel(binary("maximum"), **ARRAY_API)
arithmetic.Minimum.kernel(binary("minimum"), **ARRAY_API)
division.Div.kernel(binary("divide"), **ARRAY_API, T=FLOATS)


@arithmetic.Add.kernel(**ARRAY_API, T="numbertype")
@arithmetic.AddV2.kernel(**ARRAY_API)
def add(x: Array, y: Array, *, xp: Namespace) -> Array:
    return by_parts(xp, xp.add, x, y)


@arithmetic.Sub.kernel(**ARRAY_API)
def subtract(x: Array, y: Array, *, xp: Namespace) -> Array:
    return by_parts(xp, xp.subtract, x, y)


@arithmetic.AddN.kernel(**ARRAY_API)
@quiet
def add_n(inputs: list[Array], *, xp: Namespace) -> Array:
    total, *terms = (widen(xp, x) for x in inputs)
    for term in terms:
        total = add(*matched(xp, total, term, leading(term.ndim)), xp=xp)
    return xp.astype(total, inputs[0].dtype, copy=False)


@channels.BiasAdd.kernel(**ARRAY_API)
def bias_add(value: Array, bias: Array, *, data_format: str, xp: Namespace) -> Array:
    axis = channels.channel_axis(data_format) % value.ndim
    value, bias = matched(xp, value, bias, [(axis, 0)])
    return add(value, xp.reshape(bias, (*bias.shape, *[1] * (value.ndim - 1 - axis))), xp=xp)


@division.DivNoNan.kernel(**ARRAY_API, T=FLOATS)
@quiet
def div_no_nan(x: Array, y: Array, *, xp: Namespace) -> Array:
    return either(xp, y == 0, xp.zeros_like(x), x / y)


# With 16 bits the result rests on how the quotient is rounded, and compilers skip that rounding.
@arithmetic.FloorDiv.kernel(**ARRAY_API, T=["float", "double"])
@quiet
def floor_div(x: Array, y: Array, *, xp: Namespace) -> Array:
    return xp.floor(_quotient(xp, x, y))  # 1 // 0.1 is 9 in most libraries, but 10 in TensorFlow


@division.TruncateDiv.kernel(**ARRAY_API, T=["float", "double"])
@quiet
def truncate_div(x: Array, y: Array, *, xp: Namespace) -> Array:
    return xp.trunc(_quotient(xp, x, y))


def _quotient(xp: Namespace, x: Array, y: Array) -> Array:
    """A compiler would multiply by the reciprocal of a constant, and 49 * (1 / 49) is below 1."""
    return x / xp.where(xp.isnan(x), x, y)


@division.Mod.kernel(**ARRAY_API, T=FLOATS)
@division.TruncateMod.kernel(**ARRAY_API, T=FLOATS)
@widened
def truncate_mod(x: Array, y: Array, *, xp: Namespace) -> Array:
    modulo = extension(xp, "fmod") or xp.remainder  # CuPy's remainder is not exact
    # PyTorch gives NaN if x / y overflows, so a vast multiple of y comes off first.
    vast = 2.0 ** (math.frexp(greatest_float(xp, x.dtype))[1] - 1)
    size = modulo(modulo(xp.abs(x), xp.abs(y) * vast), xp.abs(y))
    return xp.where(xp.signbit(x), -size, size)


@arithmetic.FloorMod.kernel(**ARRAY_API, T=FLOATS)
@widened
def floor_mod(x: Array, y: Array, *, xp: Namespace) -> Array:
    rest = truncate_mod(x, y, xp=xp)
    return xp.where((rest != 0) & ((x < 0) != (y < 0)), rest + y, rest)


@arithmetic.SquaredDifference.kernel(**ARRAY_API, T="realnumbertype")
@quiet
def squared_difference(x: Array, y: Array, *, xp: Namespace) -> Array:
    return xp.square(x - y)


@arithmetic.SquaredDifference.kernel(**ARRAY_API, T=COMPLEX)
@quiet
def squared_difference_complex(x: Array, y: Array, *, xp: Namespace) -> Array:
    difference = subtract(x, y, xp=xp)
    return difference * xp.conj(difference)
