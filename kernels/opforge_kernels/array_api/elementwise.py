"""Kernels that work element by element."""

import functools
import math

import opforge as of
from opforge_kernels.array_api.table import FLOATS, PLAIN, REALS, Array, Library, kernel, widened
from opforge_kernels.numpy.pointwise import Kernel
from opforge_ops import activations, arithmetic, channels, complex_numbers, elementwise, logic
from opforge_ops.casting import Cast


def unary(name: str) -> Kernel:
    def function(xp: Library, x: Array) -> Array:
        return getattr(xp, name)(x)

    function.__name__ = name
    return function


def binary(name: str) -> Kernel:
    def function(xp: Library, x: Array, y: Array) -> Array:
        return getattr(xp, name)(x, y)

    function.__name__ = name
    return function


kernel(arithmetic.Add, T=REALS)(binary("add"))
kernel(arithmetic.AddV2, T=REALS)(binary("add"))
kernel(arithmetic.Sub, T=REALS)(binary("subtract"))
kernel(arithmetic.Mul, T=REALS)(binary("multiply"))
kernel(arithmetic.RealDiv, T=FLOATS)(binary("divide"))
kernel(arithmetic.Pow, T=FLOATS)(binary("pow"))
kernel(arithmetic.Maximum, T=REALS)(binary("maximum"))
kernel(arithmetic.Minimum, T=REALS)(binary("minimum"))

kernel(elementwise.Neg, T=REALS)(unary("negative"))
kernel(elementwise.Abs, T=REALS)(unary("abs"))
kernel(elementwise.Square, T=REALS)(unary("square"))
kernel(elementwise.Sign, T=REALS)(unary("sign"))
kernel(elementwise.Sqrt, T=FLOATS)(unary("sqrt"))
kernel(elementwise.Reciprocal, T=FLOATS)(unary("reciprocal"))
kernel(elementwise.Exp, T=FLOATS)(unary("exp"))
kernel(elementwise.Log, T=FLOATS)(unary("log"))
kernel(elementwise.Log1p, T=FLOATS)(unary("log1p"))
kernel(elementwise.Sin, T=FLOATS)(unary("sin"))
kernel(elementwise.Cos, T=FLOATS)(unary("cos"))
kernel(elementwise.Tanh, T=FLOATS)(unary("tanh"))
kernel(elementwise.Floor, T=FLOATS)(unary("floor"))
kernel(elementwise.Ceil, T=FLOATS)(unary("ceil"))

kernel(complex_numbers.Conj)(unary("conj"))
kernel(complex_numbers.Real)(unary("real"))
kernel(complex_numbers.Imag)(unary("imag"))
kernel(complex_numbers.ComplexAbs)(unary("abs"))

kernel(logic.Less, T=REALS)(binary("less"))
kernel(logic.LessEqual, T=REALS)(binary("less_equal"))
kernel(logic.Greater, T=REALS)(binary("greater"))
kernel(logic.GreaterEqual, T=REALS)(binary("greater_equal"))
kernel(logic.Equal, T=PLAIN, incompatible_shape_error=True)(binary("equal"))
kernel(logic.NotEqual, T=PLAIN, incompatible_shape_error=True)(binary("not_equal"))
kernel(logic.LogicalAnd)(binary("logical_and"))
kernel(logic.LogicalOr)(binary("logical_or"))
kernel(logic.LogicalNot)(unary("logical_not"))
kernel(logic.IsFinite, T=FLOATS)(unary("isfinite"))
kernel(logic.IsNan, T=FLOATS)(unary("isnan"))


@kernel(logic.SelectV2, T=PLAIN)
def select_v2(xp: Library, condition: Array, t: Array, e: Array) -> Array:
    return xp.where(condition, t, e)


@kernel(Cast, SrcT=PLAIN, DstT=PLAIN, Truncate=False)
def cast(xp: Library, x: Array, *, DstT: of.DType) -> Array:
    return xp.astype(x, getattr(xp, DstT.name), copy=False)


@kernel(complex_numbers.Complex)
def from_parts(xp: Library, real: Array, imag: Array, *, Tout: of.DType) -> Array:
    """`real + 1j * imag` would turn an infinite part into NaN, and lose the sign of a zero."""
    dtype = getattr(xp, Tout.name)
    z = xp.astype(xp.abs(imag), dtype) * 1j
    z = xp.where(xp.isinf(imag), xp.full_like(z, complex(0, math.inf)), z)
    z = xp.where(xp.isnan(imag), xp.full_like(z, complex(0, math.nan)), z)
    z = z + xp.astype(xp.abs(real), dtype)
    z = xp.where(xp.signbit(imag), xp.conj(z), z)
    return xp.where(xp.signbit(real), -xp.conj(z), z)


@kernel(arithmetic.AddN, T=REALS)
def add_n(xp: Library, inputs: list[Array]) -> Array:
    return functools.reduce(xp.add, inputs)


@kernel(arithmetic.SquaredDifference, T=REALS)
def squared_difference(xp: Library, x: Array, y: Array) -> Array:
    return xp.square(x - y)


@kernel(elementwise.Rsqrt, T=FLOATS)
@widened
def rsqrt(xp: Library, x: Array) -> Array:
    return 1 / xp.sqrt(x)


@kernel(channels.BiasAdd, T=REALS)
def bias_add(xp: Library, value: Array, bias: Array, *, data_format: str) -> Array:
    trailing = value.ndim - 2 if channels.channel_axis(data_format) == 1 else 0
    return value + xp.reshape(bias, bias.shape + (1,) * trailing)


@kernel(activations.Relu, T=REALS)
def relu(xp: Library, x: Array) -> Array:
    return xp.maximum(x, 0)


@kernel(activations.Relu6, T=REALS)
def relu6(xp: Library, x: Array) -> Array:
    return xp.minimum(xp.maximum(x, 0), 6)


@kernel(activations.LeakyRelu, T=FLOATS)
@widened
def leaky_relu(xp: Library, x: Array, *, alpha: float) -> Array:
    return xp.where(x > 0, x, alpha * x)


@kernel(activations.Sigmoid, T=FLOATS)
@widened
def sigmoid(xp: Library, x: Array) -> Array:
    return 1 / (1 + xp.exp(-x))
