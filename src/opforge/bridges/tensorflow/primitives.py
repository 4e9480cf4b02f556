"""TensorFlow's arithmetic, mended where its result is not the standard's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from opforge.releases import is_at_least

_SIGNED = {2: tf.int16, 4: tf.int32, 8: tf.int64}


def bits_of(x: Any) -> Any:
    """The bits of floats, as signed integers."""
    return tf.bitcast(tf.stop_gradient(x), _SIGNED[x.dtype.size])


def _two(op: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """The raw op, which in an eager call skips much of Python."""
    return lambda x, y: op(x=x, y=y)


def _may_lose_nan(x: Any) -> bool:
    """XLA's maximum and minimum pass over NaN on a CPU, and XLA may get any graph."""
    if tf.executing_eagerly() or not x.dtype.is_floating:
        return False
    data = tf.get_static_value(x)
    return data is None or bool(np.isnan(data).any())


def _keeping_nan(choose: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def function(x: Any, y: Any) -> Any:
        chosen = choose(x, y)
        for operand in filter(_may_lose_nan, (x, y)):
            chosen = tf.where(tf.math.is_nan(operand), operand, chosen)
        return chosen

    return function


def _acosh(x: Any) -> Any:
    """In TensorFlow 2.20, XLA takes the other branch for some complex numbers."""
    y = tf.math.acosh(x)
    return tf.where(tf.math.real(y) < 0, -y, y) if x.dtype.is_complex else y


_SAME_NAME = (
    *("abs", "acos", "asin", "asinh", "atan", "atan2", "atanh", "ceil", "conj", "cos"),
    *("cosh", "exp", "expm1", "floor", "imag", "log", "log1p", "logical_and", "logical_not"),
    *("logical_or", "negative", "nextafter", "real", "reciprocal", "round"),
    *("sin", "sinh", "sqrt", "square", "tan", "tanh"),
    *("greater", "greater_equal", "less", "less_equal"),
)
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(tf.math, name) for name in _SAME_NAME},
    "acosh": _acosh,
    "add": _two(tf.raw_ops.AddV2),
    "bitwise_and": tf.bitwise.bitwise_and,
    "bitwise_left_shift": tf.bitwise.left_shift,
    "bitwise_or": tf.bitwise.bitwise_or,
    "bitwise_right_shift": tf.bitwise.right_shift,
    "bitwise_xor": tf.bitwise.bitwise_xor,
    "complex": tf.complex,
    "divide": _two(tf.raw_ops.RealDiv),
    "equal": _two(tf.raw_ops.Equal),
    "erf": lambda x: tf.math.erf(tf.clip_by_value(x, -30, 30)),  # or a double's inf gives NaN
    "erfc": tf.math.erfc,
    "floor_divide": _two(tf.raw_ops.FloorDiv),
    "isfinite": tf.math.is_finite,
    "isnan": tf.math.is_nan,
    "maximum": _keeping_nan(tf.math.maximum),
    "minimum": _keeping_nan(tf.math.minimum),
    "multiply": _two(tf.raw_ops.Mul),
    "not_equal": _two(tf.raw_ops.NotEqual),
    "ones_like": tf.ones_like,
    "pow": _two(tf.raw_ops.Pow),
    "remainder": _two(tf.raw_ops.FloorMod),
    "sign": tf.math.sign,
    "signbit": lambda x: bits_of(x) < 0,
    "stop_gradient": tf.stop_gradient,
    "subtract": _two(tf.raw_ops.Sub),
    "where": tf.where,
    "zeros_like": tf.zeros_like,
}
_REDUCTIONS = {
    name: getattr(tf.raw_ops, name.title())
    for name in ("sum", "prod", "mean", "max", "min", "all", "any")
}


def reduce(name: str, x: Any, axes: Sequence[int], keepdims: bool) -> Any:
    if x.dtype == tf.float16 and name in ("sum", "prod", "mean"):
        # TensorFlow counts in float16, and so makes 0 the mean of 70,000 ones.
        return tf.cast(reduce(name, tf.cast(x, tf.float32), axes, keepdims), tf.float16)
    axis = axes[0] if len(axes) == 1 else np.array(axes, np.int32)  # a list is slow to convert
    result = _REDUCTIONS[name](input=x, axis=axis, keep_dims=keepdims)
    if name in ("max", "min") and _may_lose_nan(x):
        has_nan = reduce("any", tf.math.is_nan(x), axes, keepdims)
        return tf.where(has_nan, tf.constant(math.nan, x.dtype), result)
    return result


def cumulative_product(x: Any, axis: int) -> Any:
    """TensorFlow 2.20 gives a zero no gradient. So there, the first one is multiplied in later."""
    plain = tf.math.cumprod(x, axis)
    if is_at_least("tensorflow", "2.22") or x.dtype.is_integer:
        return plain
    is_zero, one = tf.equal(x, 0), tf.ones_like(x)
    zeros = tf.math.cumsum(tf.cast(is_zero, tf.int32), axis)
    is_first = is_zero & tf.equal(zeros, 1)
    first = tf.reduce_prod(tf.where(is_first, x, one), axis, keepdims=True)
    product = tf.math.cumprod(tf.where(is_first, one, x), axis) * tf.where(zeros > 0, first, one)
    return tf.where(tf.equal(product, product), product, plain)  # the rest may have overflowed
