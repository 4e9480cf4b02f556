"""Arithmetic, comparison, logic and casts."""

import functools
import math
from collections.abc import Callable
from typing import Any

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops.library import ops
from opforge_ops.onnx.exporters.operands import cast, choose, number, rank, widely


def _renamed(op_type: str) -> Callable[..., Any]:
    return lambda onnx, *inputs: getattr(onnx, op_type)(*inputs)


for _op, _name in {
    ops.abs: "Abs",
    ops.acos: "Acos",
    ops.acosh: "Acosh",
    ops.add_v2: "Add",
    ops.asin: "Asin",
    ops.asinh: "Asinh",
    ops.atan: "Atan",
    ops.atanh: "Atanh",
    ops.ceil: "Ceil",
    ops.cos: "Cos",
    ops.cosh: "Cosh",
    ops.div: "Div",
    ops.elu: "Elu",
    ops.erf: "Erf",
    ops.exp: "Exp",
    ops.floor: "Floor",
    ops.greater: "Greater",
    ops.greater_equal: "GreaterOrEqual",
    ops.is_inf: "IsInf",
    ops.is_nan: "IsNaN",
    ops.less: "Less",
    ops.less_equal: "LessOrEqual",
    ops.log: "Log",
    ops.logical_and: "And",
    ops.logical_not: "Not",
    ops.logical_or: "Or",
    ops.mul: "Mul",
    ops.neg: "Neg",
    ops.real_div: "Div",
    ops.reciprocal: "Reciprocal",
    ops.rint: "Round",
    ops.sigmoid: "Sigmoid",
    ops.sign: "Sign",
    ops.sin: "Sin",
    ops.sinh: "Sinh",
    ops.softplus: "Softplus",
    ops.sqrt: "Sqrt",
    ops.sub: "Sub",
    ops.tan: "Tan",
    ops.tanh: "Tanh",
}.items():
    exporter(_op)(_renamed(_name))


def _widened(op_type: str) -> Callable[..., Any]:
    return lambda onnx, x, y: widely(onnx, x.dtype, getattr(onnx, op_type), x, y)


for _op, _name in {ops.maximum: "Max", ops.minimum: "Min", ops.pow: "Pow"}.items():
    exporter(_op)(_widened(_name))


@exporter(ops.identity)
@exporter(ops.identity_n)
@exporter(ops.stop_gradient)
@exporter(ops.ensure_shape)
@exporter(ops.placeholder_with_default)
def identity(onnx: Writer, x: Any) -> Any:
    return x


@exporter(ops.no_op)
def no_op(onnx: Writer) -> None:
    return None


@exporter(ops.cast)
def cast_(onnx: Writer, x: of.Value, *, DstT: of.DType, Truncate: bool) -> Any:
    if Truncate and x.dtype.kind == DstT.kind == "float" and x.dtype != DstT:
        raise NotImplementedError("Truncate=True")
    return cast(onnx, x, x.dtype, DstT)


@exporter(ops.add)
def add(onnx: Writer, x: of.Value, y: of.Value) -> Any:
    return onnx.StringConcat(x, y) if x.dtype == "string" else onnx.Add(x, y)


@exporter(ops.add_n)
def add_n(onnx: Writer, terms: list[of.Value]) -> Any:
    return functools.reduce(onnx.Add, terms)


@exporter(ops.square)
def square(onnx: Writer, x: of.Value) -> Any:
    return onnx.Mul(x, x)


@exporter(ops.squared_difference)
def squared_difference(onnx: Writer, x: of.Value, y: of.Value) -> Any:
    difference = onnx.Sub(x, y)
    return onnx.Mul(difference, difference)


@exporter(ops.rsqrt)
def rsqrt(onnx: Writer, x: of.Value) -> Any:
    return onnx.Reciprocal(onnx.Sqrt(x))


@exporter(ops.round)
def round_(onnx: Writer, x: of.Value) -> Any:
    return x if x.dtype.kind == "int" else onnx.Round(x)


@exporter(ops.erfc)
def erfc(onnx: Writer, x: of.Value) -> Any:
    return onnx.Sub(number(1, x.dtype), onnx.Erf(x))


@exporter(ops.log1p)
def log1p(onnx: Writer, x: of.Value) -> Any:
    """The factor `x / (u - 1)` makes up for what was lost in rounding `u`."""
    one = number(1, x.dtype)
    u = onnx.Add(x, one)
    factor = onnx.Where(onnx.Equal(u, x), one, onnx.Div(x, onnx.Sub(u, one)))
    return onnx.Where(onnx.Equal(u, one), x, onnx.Mul(onnx.Log(u), factor))


@exporter(ops.expm1)
def expm1(onnx: Writer, x: of.Value) -> Any:
    """Near 0, the factor `x / log(u)` makes up for what was lost in rounding `u`."""
    one, u = number(1, x.dtype), onnx.Exp(x)
    plain = onnx.Sub(u, one)
    near_zero = onnx.Where(onnx.Equal(u, one), x, onnx.Mul(plain, onnx.Div(x, onnx.Log(u))))
    return onnx.Where(onnx.Less(onnx.Abs(x), one), near_zero, plain)


@exporter(ops.atan2)
def atan2(onnx: Writer, y: of.Value, x: of.Value) -> Any:
    """The angle in the first quadrant, mirrored by the signs, even those of zeros."""

    def is_negative(z: of.Value) -> Any:
        return onnx.Less(onnx.Add(z, onnx.Reciprocal(z)), number(0, z.dtype))

    rise, run = onnx.Abs(y), onnx.Abs(x)
    angle = onnx.Atan(onnx.Where(onnx.Equal(rise, run), onnx.Sign(rise), onnx.Div(rise, run)))
    angle = onnx.Where(is_negative(x), onnx.Sub(number(math.pi, x.dtype), angle), angle)
    return onnx.Where(is_negative(y), onnx.Neg(angle), angle)


@exporter(ops.div_no_nan)
def div_no_nan(onnx: Writer, x: of.Value, y: of.Value) -> Any:
    zero = number(0, y.dtype)
    return onnx.Where(onnx.Equal(y, zero), zero, onnx.Div(x, y))


@exporter(ops.truncate_div)
def truncate_div(onnx: Writer, x: of.Value, y: of.Value) -> Any:
    quotient = onnx.Div(x, y)
    if x.dtype.kind == "int":
        return quotient
    is_negative = onnx.Less(quotient, number(0, x.dtype))
    return onnx.Where(is_negative, onnx.Ceil(quotient), onnx.Floor(quotient))


@exporter(ops.mod)
@exporter(ops.truncate_mod)
def truncate_mod(onnx: Writer, x: of.Value, y: of.Value) -> Any:
    if x.dtype.kind == "int":  # which ONNX Runtime's `fmod` would round to doubles
        return onnx.Sub(x, onnx.Mul(onnx.Div(x, y), y))
    return onnx.Mod(x, y, fmod=1)


@exporter(ops.floor_div)
def floor_div(onnx: Writer, x: of.Value, y: of.Value) -> Any:
    quotient = onnx.Div(x, y)
    if x.dtype.kind == "float":
        return onnx.Floor(quotient)
    is_too_high = _signs_differ(onnx, onnx.Sub(x, onnx.Mul(quotient, y)), y)
    return onnx.Sub(quotient, onnx.Cast(is_too_high, to=x.dtype))


@exporter(ops.floor_mod)
def floor_mod(onnx: Writer, x: of.Value, y: of.Value) -> Any:
    if x.dtype.kind == "int":
        return onnx.Mod(x, y)
    remainder = onnx.Mod(x, y, fmod=1)
    return onnx.Where(_signs_differ(onnx, remainder, y), onnx.Add(remainder, y), remainder)


def _signs_differ(onnx: Writer, remainder: Any, y: of.Value) -> Any:
    zero = number(0, y.dtype)
    is_opposite = onnx.Xor(onnx.Less(remainder, zero), onnx.Less(y, zero))
    return onnx.And(is_opposite, onnx.Not(onnx.Equal(remainder, zero)))


@exporter(ops.equal)
def equal(onnx: Writer, x: of.Value, y: of.Value, *, incompatible_shape_error: bool) -> Any:
    if not incompatible_shape_error:
        try:
            is_safe = x.shape.broadcast(y.shape).is_known or 0 in (x.shape.rank, y.shape.rank)
        except of.ValidationError:
            is_safe = False
        if not is_safe:
            raise NotImplementedError("incompatible_shape_error=False, unless the shapes fit,")
    return onnx.Equal(x, y)


@exporter(ops.not_equal)
def not_equal(onnx: Writer, x: of.Value, y: of.Value, *, incompatible_shape_error: bool) -> Any:
    return onnx.Not(equal(onnx, x, y, incompatible_shape_error=incompatible_shape_error))


@exporter(ops.is_finite)
def is_finite(onnx: Writer, x: of.Value) -> Any:
    return onnx.Not(onnx.Or(onnx.IsNaN(x), onnx.IsInf(x)))


@exporter(ops.select)
def select(onnx: Writer, condition: of.Value, t: of.Value, e: of.Value) -> Any:
    """A vector of conditions chooses whole rows."""
    if rank(condition) == 1 and rank(t) > 1:
        return choose(onnx, t.dtype, onnx.Unsqueeze(condition, range(1, rank(t))), t, e)
    return choose(onnx, t.dtype, condition, t, e)


@exporter(ops.select_v2)
def select_v2(onnx: Writer, condition: of.Value, t: of.Value, e: of.Value) -> Any:
    return choose(onnx, t.dtype, condition, t, e)
