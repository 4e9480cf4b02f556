import numpy as np
import pytest

import opforge as of
from planted import failures, only_failure, with_kernel

SMOOTH = {
    "sin": (np.sin, np.cos),
    "log": (np.log, lambda x: 1 / x),
    "arccosh": (np.arccosh, lambda x: (x * x - 1) ** -0.5),
    "fast": (lambda x: np.sin(40 * x), lambda x: 40 * np.cos(40 * x)),
    "offset": (lambda x: x + 1000, np.ones_like),
    "tiny": (lambda x: x * x / 1000, lambda x: x / 500),
    "huge": (lambda x: np.exp(9 * x), lambda x: 9 * np.exp(9 * x)),
    "relu": (lambda x: np.maximum(x, 0), lambda x: x > 0),
}
AWKWARD = {
    "abs": (np.abs, np.sign),
    "kinks that meet": (lambda x: np.maximum(x, 0) - np.maximum(-x, 0), lambda x: x != 0),
    "floor": (np.floor, np.zeros_like),
    "sawtooth": (lambda x: x * 16 % 1, lambda x: np.full_like(x, 16)),
    "quantiser": (lambda x: np.round(x * 256) / 256, np.zeros_like),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "arcsin": (np.arcsin, lambda x: (1 - x * x) ** -0.5),
    "tan": (np.tan, lambda x: np.cos(x) ** -2),
    "saturating": (lambda x: 1 - np.tanh(10 * x), lambda x: -10 * np.cosh(10 * x) ** -2),
    "cancelling": (lambda x: (x + 1000) - 1000, np.ones_like),
}


def elementwise(function, derivative, types, error=1.0):
    def wide(x):
        return x.astype(np.promote_types(x.dtype, np.float32))

    op = with_kernel(lambda x: np.asarray(function(wide(x))).astype(x.dtype), types=types)

    @op.gradient_kernel
    def gradient(ctx, dy):
        (x,) = ctx.inputs
        return np.asarray(error * wide(dy) * derivative(wide(x))).astype(x.dtype)

    return op


@pytest.mark.parametrize("types", ["float", "double", "half, float"])
@pytest.mark.parametrize("name", SMOOTH)
def test_a_gradient_that_is_off_by_one_percent(name, types):
    message = only_failure(elementwise(*SMOOTH[name], types, error=1.01), "gradient").message
    assert "finite differences" in message


@pytest.mark.parametrize("types", ["float", "double", "half", "bfloat16"])
@pytest.mark.parametrize("name", {**SMOOTH, **AWKWARD})
def test_a_right_gradient_raises_no_alarm(name, types):
    assert of.check_op(elementwise(*{**SMOOTH, **AWKWARD}[name], types)).ok


@pytest.mark.parametrize("types", ["half", "bfloat16"])
def test_a_gross_error_shows_even_in_half_precision(types):
    only_failure(elementwise(np.sin, np.cos, types, error=-1), "gradient")


def test_a_gradient_that_is_wrong_in_one_dtype():
    op = elementwise(np.sin, np.cos, "float, double")
    op.gradient_kernel(lambda ctx, dy: dy * np.cos(ctx.inputs[0]) * 1.01, T="float")
    only_failure(op, "gradient")


def test_a_gradient_that_is_wrong_on_one_side():
    only_failure(elementwise(np.abs, lambda x: np.where(x < 0, -0.99, 1), "float"), "gradient")


def test_a_gradient_of_nan():
    op = elementwise(np.abs, lambda x: np.where(x < 0, np.nan, 1), "float")
    assert "is nan" in only_failure(op, "gradient").message


def product(gradient, as_kernel=False):
    op = with_kernel(np.multiply, "a: T[...]", "b: T[...]")
    (op.gradient_kernel if as_kernel else op.gradient)(gradient)
    return op


@pytest.mark.parametrize("as_kernel", [False, True])
def test_a_right_gradient_of_two_inputs(as_kernel):
    op = product(lambda ctx, dy: (dy * ctx.inputs[1], dy * ctx.inputs[0]), as_kernel)
    assert of.check_op(op).notes == ()


def test_one_wrong_input_of_two():
    op = product(lambda ctx, dy: (dy * ctx.inputs[1], dy * ctx.inputs[0] * 0.99))
    message = only_failure(op, "gradient").message
    assert "the gradient of b" in message
    assert "a ratio of 0.99" in message


def test_a_gradient_that_ignores_dy():
    only_failure(product(lambda ctx, dy: (dy * 0 + ctx.inputs[1], dy * ctx.inputs[0])), "gradient")


def test_a_gradient_that_mixes_up_what_is_needed():
    def gradient(ctx, dy):
        a, b = ctx.inputs
        return (dy * b, dy * a) if ctx.needs_gradient[0] else (None, dy)

    assert "one input alone" in only_failure(product(gradient), "gradient").message


def test_a_gradient_that_works_only_eagerly():
    op = with_kernel(np.sin)
    op.gradient(lambda ctx, dy: dy * np.cos(ctx.inputs[0]))
    assert "in a graph" in only_failure(op, "gradient").message


def test_a_gradient_that_crashes_on_empty_input():
    op = elementwise(np.sin, lambda x: np.cos(x) + 0 * x.max(), "float")
    assert "zero-size" in only_failure(op, "gradient").message


def test_a_gradient_kernel_that_writes_by_force():
    def gradient(ctx, dy):
        dy.setflags(write=True)
        dy *= 2
        return dy

    op = with_kernel(lambda x: 2 * x)
    op.gradient_kernel(gradient)
    assert "gradient" in failures(op)


def test_one_wrong_output_of_several():
    outputs = ["s: T[n]", "order: int64[n]", "c: T[n]"]
    op = with_kernel(lambda x: (np.sin(x), np.argsort(x), np.cos(x)), "x: T[n]", outputs=outputs)

    def gradient(error):
        return lambda ctx, ds, _, dc: ds * ctx.outputs[2] - dc * ctx.outputs[0] * error

    op.gradient(gradient(1.0))
    assert of.check_op(op).ok
    op.gradient(gradient(1.01))
    only_failure(op, "gradient")


def test_a_missing_gradient_is_noted():
    (note,) = of.check_op(with_kernel(np.sin)).notes
    assert "no gradient" in note
