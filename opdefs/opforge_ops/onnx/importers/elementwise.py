"""Arithmetic, comparison and logic."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import known, scalar
from opforge_ops.precision import cast


def _unary(op: of.Op) -> Callable[..., Any]:
    return lambda x: op(x)


def _binary(op: of.Op) -> Callable[..., Any]:
    return lambda a, b: op(a, b)


def _variadic(op: of.Op) -> Callable[..., Any]:
    return lambda *terms: functools.reduce(op, terms)


for _name, _op in {
    "Acos": ops.acos,
    "Acosh": ops.acosh,
    "Asin": ops.asin,
    "Asinh": ops.asinh,
    "Atan": ops.atan,
    "Atanh": ops.atanh,
    "Ceil": ops.ceil,
    "Cos": ops.cos,
    "Cosh": ops.cosh,
    "Erf": ops.erf,
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Floor": ops.floor,
    "Identity": ops.identity,
    "IsNaN": ops.is_nan,
    "Log1p": ops.log1p,
    "Neg": ops.neg,
    "Not": ops.logical_not,
    "Reciprocal": ops.reciprocal,
    "Relu": ops.relu,
    "Round": ops.round,
    "Sigmoid": ops.sigmoid,
    "Sin": ops.sin,
    "Sinh": ops.sinh,
    "Softplus": ops.softplus,
    "Sqrt": ops.sqrt,
    "Tan": ops.tan,
    "Tanh": ops.tanh,
}.items():
    importer(_name)(_unary(_op))

for _name, _op in {
    "Add": ops.add_v2,
    "And": ops.logical_and,
    "Equal": ops.equal,
    "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Mul": ops.mul,
    "Or": ops.logical_or,
    "StringConcat": ops.add,
    "Sub": ops.sub,
    "Xor": ops.not_equal,
}.items():
    importer(_name)(_binary(_op))

for _name, _op in {"Max": ops.maximum, "Min": ops.minimum, "Sum": ops.add_v2}.items():
    importer(_name)(_variadic(_op))


@importer("Mean")
def mean(*terms: Any) -> Any:
    return functools.reduce(ops.add_v2, terms) / len(terms)


@importer("Abs")
def abs_(x: Any) -> Any:
    return x if x.dtype.numpy.kind == "u" else ops.abs(x)


@importer("Sign")
def sign(x: Any) -> Any:
    return ops.minimum(x, 1) if x.dtype.numpy.kind == "u" else ops.sign(x)


@importer("Div")
def div(a: Any, b: Any) -> Any:
    return ops.truncate_div(a, b) if a.dtype.kind == "int" else a / b


@importer("Mod")
def mod(a: Any, b: Any, *, fmod: int) -> Any:
    if not fmod or a.dtype.numpy.kind == "u":
        return a % b
    common = "int32" if a.dtype in ("int8", "int16") else a.dtype
    return cast(ops.truncate_mod(cast(a, common), cast(b, common)), a.dtype)


@importer("Pow")
def pow_(x: Any, y: Any) -> Any:
    if x.dtype.kind == "float" and y.shape.rank == 0 and known(y) == 2:
        return ops.square(x)
    common = x.dtype if x.dtype == y.dtype else "float64"
    if x.dtype.kind == y.dtype.kind == "int":
        common = "int64"
    return cast(cast(x, common) ** cast(y, common), x.dtype)


@importer("Clip")
def clip(x: Any, low: Any = None, high: Any = None) -> Any:
    raised = x if low is None else ops.maximum(x, scalar(low))
    return raised if high is None else ops.minimum(raised, scalar(high))


@importer("IsInf")
def is_inf(x: Any, *, detect_negative: int, detect_positive: int) -> Any:
    if detect_negative and detect_positive:
        return ops.is_inf(x)
    low, high = -np.inf if detect_negative else np.nan, np.inf if detect_positive else np.nan
    return ops.equal(x, low) | ops.equal(x, high)


@importer("Where")
def where(condition: Any, x: Any, y: Any) -> Any:
    return ops.select_v2(condition, x, y)
