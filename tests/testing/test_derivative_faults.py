"""Residuals, saved values, forward mode, second derivatives, complex values and `.linear`."""

import numpy as np
import pytest

import opforge as of
from planted import declare, failures, only_failure, with_kernel

TYPES = ["float", "double", "half, float"]


def sine(types="float"):
    op = with_kernel(np.sin, types=types)
    op.gradient_kernel(lambda ctx, dy: dy * np.cos(ctx.inputs[0]))
    return op


def sine_jvp(error):
    return lambda ctx, dx: dx * np.cos(ctx.inputs[0]) * error


def message(op):
    return only_failure(op, "gradient").message


def with_slope(spec="slope: T[...]"):
    op = declare(types="float, double").residual(spec).saves().batched()
    op.kernel(lambda x: (np.sin(x), np.cos(x)))
    op.gradient_kernel(lambda ctx, dy: dy * ctx.residuals[0])
    return op


def test_a_residual_raises_no_alarm():
    op = with_slope()
    op.jvp_kernel(lambda ctx, dx: dx * ctx.residuals[0])
    assert of.check_op(op).notes == ()
    assert of.check_op(op, reference=lambda x: np.sin(x)).notes == ()
    assert of.check_op(op, reference=lambda x: (np.sin(x), None)).notes == ()


def test_a_residual_that_is_a_handle():
    def gradient(ctx, dy):
        return dy * ctx.residuals[0].value

    op = declare(types="double").residual("slope: resource").saves()
    op.kernel(lambda x: (np.sin(x), of.Handle(np.cos(x))))
    op.gradient_kernel(gradient)
    op.jvp_kernel(gradient)
    assert of.check_op(op).dtypes == ("float64",)
    op.kernel(lambda x: (np.sin(x), of.Handle(np.cos(x) * 1.01)), label="other")
    assert "from the residuals of" in message(op)


def test_residuals_may_differ_if_the_gradients_agree():
    op = declare().residual("slope: T[...]").saves()
    op.kernel(lambda x: (np.exp(x), np.exp(x)))
    op.kernel(lambda x: (np.exp(x), -np.exp(x)), label="negated")
    op.gradient_kernel(lambda ctx, dy: dy * abs(ctx.residuals[0]))
    assert of.check_op(op).ok
    op.gradient_kernel(lambda ctx, dy: dy * ctx.residuals[0], replace=True)
    assert "label 'negated'" in message(op)


def test_the_residuals_of_a_decomposition():
    op = with_slope()
    op.decomposition(lambda x: of.ops.sin(x))
    assert of.check_op(op).ok
    op.decomposition(lambda x: (of.ops.sin(x), of.ops.cos(x)), replace=True)
    assert of.check_op(op).ok
    op.decomposition(lambda x: (of.ops.sin(x), -of.ops.cos(x)), replace=True)
    assert "from the residuals of" in message(op)


def test_a_residual_in_a_buffer_that_is_used_again():
    buffer = np.zeros(100, "float32")
    op = declare("x: T[n]", outputs=["y: T[n]"]).residual("slope: T[n]")
    op.kernel(lambda x: (np.sin(x), np.cos(x, out=buffer[: len(x)])))
    op.gradient_kernel(lambda ctx, dy: dy * ctx.residuals[0])
    assert "same memory for slope" in only_failure(op, "determinism").message


@pytest.mark.parametrize("as_kernel", [False, True])
def test_an_output_that_is_not_differentiable(as_kernel):
    op = declare(outputs=["y: T[...]", "slope: T[...]"]).not_differentiable("slope")
    op.kernel(lambda x: (np.sin(x), np.cos(x)))
    (op.gradient_kernel if as_kernel else op.gradient)(lambda ctx, dy, _: dy * ctx.outputs[1])
    notes = of.check_op(op).notes
    assert [note.startswith("second derivatives differ") for note in notes] == [True][as_kernel:]


@pytest.mark.parametrize("register", ["gradient", "gradient_kernel", "jvp_kernel"])
def test_a_rule_that_reads_what_is_not_saved(register):
    op = declare().saves("x")
    op.kernel(np.exp)
    getattr(op, register)(lambda ctx, d: d * ctx.outputs[0])
    assert "Add 'y' to its .saves(...)" in message(op)


@pytest.mark.parametrize("register", ["gradient", "gradient_kernel"])
def test_a_value_that_is_saved_but_never_read(register):
    op = declare().saves("x", "y").residual("spare: bool[...]")
    op.kernel(lambda x: (np.exp(x), x > 0))
    getattr(op, register)(lambda ctx, dy: dy * ctx.outputs[0])
    assert of.check_op(op).notes == ("saved for the derivative rules, but never read: x, spare",)
    op.jvp_kernel(lambda ctx, dx: dx * np.exp(ctx.inputs[0]))
    assert of.check_op(op).notes == ("saved for the derivative rules, but never read: spare",)


def test_a_value_that_only_some_calls_read():
    op = declare(attrs=["again: bool = false"]).saves("x", "y")
    op.kernel(lambda x: np.exp(x))
    op.gradient_kernel(
        lambda ctx, dy, again: dy * (np.exp(ctx.inputs[0]) if again else ctx.outputs[0])
    )
    assert of.check_op(op).notes == ()


@pytest.mark.parametrize("types", TYPES)
def test_a_jvp_kernel_that_is_off_by_one_percent(types):
    op = sine(types)
    op.jvp_kernel(sine_jvp(1))
    assert of.check_op(op).notes == ()
    op.jvp_kernel(sine_jvp(1.01), replace=True)
    assert "from its jvp kernel, is wrong: the tangent of y" in message(op)


def test_a_jvp_kernel_without_a_gradient():
    op = with_kernel(np.sin)
    op.jvp_kernel(sine_jvp(1.01))
    assert "finite differences" in message(op)


@pytest.mark.parametrize("options", [{"T": "float"}, {"priority": -1}])
def test_one_wrong_jvp_kernel_of_two(options):
    op = sine("float, double")
    op.jvp_kernel(sine_jvp(1))
    op.jvp_kernel(sine_jvp(1.01), **options)
    assert "disagrees" in message(op)


def test_a_jvp_kernel_that_mixes_up_which_inputs_have_tangents():
    op = with_kernel(np.add, "a: T[...]", "b: T[...]")
    op.jvp_kernel(lambda ctx, da, db: da + db if ctx.needs_gradient[0] else da)
    assert "for b alone" in message(op)


def test_modes_may_differ_at_a_kink():
    op = with_kernel(lambda x: np.maximum(x, 0))
    op.gradient_kernel(lambda ctx, dy: dy * (ctx.inputs[0] > 0))
    op.jvp_kernel(lambda ctx, dx: dx * (ctx.inputs[0] >= 0))
    assert of.check_op(op).notes == ()


def test_forward_mode_from_a_decomposition():
    op = sine()
    op.decomposition(lambda x: of.ops.stop_gradient(of.ops.sin(x)))
    assert "from its decomposition" in message(op)


def rounding():
    op = declare().surrogate_gradient()
    op.kernel(lambda x: np.round(x))
    op.gradient(lambda ctx, dy: dy)
    return op


def test_a_straight_through_estimator_passes_with_a_note():
    (note,) = of.check_op(rounding()).notes
    assert "surrogate" in note


def test_a_surrogate_still_owes_its_dtype():
    op = rounding()
    op.gradient(lambda ctx, dy: of.ops.cast(dy, "float64"), replace=True)
    assert "float64" in message(op)


def test_modes_that_are_not_adjoint():
    op = rounding()
    op.jvp_kernel(lambda ctx, dx: dx * 1.01)
    assert "is not the adjoint of the gradient" in message(op)


def test_the_modes_of_a_stateful_op_are_adjoint():
    random = np.random.default_rng(0)
    op = declare().residual("mask: bool[...]").saves().stateful()
    op.kernel(lambda x: (x * (mask := np.asarray(random.random(x.shape) < 0.9)), mask))
    op.gradient_kernel(lambda ctx, dy: dy * ctx.residuals[0])
    op.jvp_kernel(lambda ctx, dx: dx * ctx.residuals[0])
    assert of.check_op(op).ok
    op.jvp_kernel(lambda ctx, dx: dx * 2 * ctx.residuals[0], replace=True)
    with pytest.raises(AssertionError, match="not the adjoint"):
        of.check_op(op)


def second_order(by_x=1.0, by_dy=1.0):
    def gradient(ctx, ddx):
        x, y, dy = ctx.inputs
        return -ddx * dy * y * by_x, of.ops.zeros_like(y), ddx * of.ops.cos(x) * by_dy

    return gradient


@pytest.mark.parametrize("types", TYPES)
def test_a_second_derivative_that_is_off_by_one_percent(types):
    op = sine(types)
    op.gradient_op.gradient(second_order())
    assert of.check_op(op).notes == ()
    op.gradient_op.gradient(second_order(by_x=1.01), replace=True)
    assert "the second derivative is wrong" in message(op)
    op.gradient_op.gradient(second_order(by_dy=1.01), replace=True)
    message(op)


@pytest.mark.parametrize("error", [1, 1.01])
def test_a_jvp_kernel_of_the_gradient(error):
    op = sine()
    op.jvp_kernel(sine_jvp(1))

    @op.gradient_op.jvp_kernel
    def jvp(ctx, dx, _, ddy):
        x, y, dy = ctx.inputs
        return ddy * np.cos(x) - dx * dy * y * error

    assert of.check_op(op).ok if error == 1 else "second derivative" in message(op)


def test_a_rule_that_hides_its_dependence_on_the_input():
    op = with_kernel(np.sin)
    op.gradient(lambda ctx, dy: dy * of.ops.stop_gradient(of.ops.cos(ctx.inputs[0])))
    assert "the second derivative is wrong" in message(op)


def test_half_precision_notes_what_it_cannot_check():
    op = with_kernel(np.sin, types="half")
    op.gradient(lambda ctx, dy: dy * of.ops.cos(ctx.inputs[0]))
    assert [note.startswith("half precision") for note in of.check_op(op).notes] == [True, True]


COMPLEX = {
    "holomorphic": ("complex64", "complex64", np.exp, lambda x, dy: dy * np.exp(x).conj()),
    "conjugate": ("complex128", "complex128", np.conj, lambda x, dy: dy.conj()),
    "branch cut": ("complex64", "complex64", np.log, lambda x, dy: dy / x.conj()),
    "to real": ("complex64", "float", np.abs, lambda x, dy: dy * np.sign(x)),
    "from real": ("double", "complex128", lambda x: x * (1 + 2j), lambda x, dy: dy * (1 - 2j)),
}


@pytest.mark.parametrize("name", COMPLEX)
def test_a_complex_gradient(name):
    given, result, kernel, rule = COMPLEX[name]
    op = with_kernel(kernel, types=given, outputs=[f"y: {result}[...]"])

    def gradient(change):
        part = np.real if given == "double" else np.asarray
        return lambda ctx, dy: part(change(rule, ctx.inputs[0], dy))

    op.gradient_kernel(gradient(lambda rule, x, dy: rule(x, dy)))
    assert of.check_op(op).notes == ()
    op.gradient_kernel(gradient(lambda rule, x, dy: rule(x.conj(), dy.conj())), replace=True)
    assert "finite differences" in message(op)


def test_a_complex_jvp_is_not_conjugated():
    op = with_kernel(np.exp, types="complex64, complex128")
    op.gradient_kernel(lambda ctx, dy: dy * ctx.outputs[0].conj())
    op.jvp_kernel(lambda ctx, dx: dx * ctx.outputs[0])
    assert of.check_op(op).notes == ()
    op.jvp_kernel(lambda ctx, dx: dx * ctx.outputs[0].conj(), replace=True)
    assert "forward mode" in message(op)


@pytest.mark.parametrize("types", [*TYPES, "complex64"])
def test_a_bilinear_op(types):
    op = declare("a: T[n]", "b: T[n]", types=types, outputs=["y: T[]"]).linear("a", "b")
    op.kernel(lambda a, b: a @ b)
    op.gradient_kernel(lambda ctx, dy: (dy * ctx.inputs[1].conj(), dy * ctx.inputs[0].conj()))
    assert of.check_op(op).notes == ()


@pytest.mark.parametrize(
    ("kernel", "law"),
    [
        (lambda a, b: a * (b + 1), "f(-2 * b)"),
        (lambda a, b: a * abs(b), "f(-2 * b)"),
        (lambda a, b: a * b.clip(-1e4, 1e4), "* b) /"),
        (lambda a, b: a * np.cbrt(b**3 + b[::-1] ** 3), "f(b + v)"),
    ],
)
def test_a_false_claim_of_linearity(kernel, law):
    op = declare("a: T[n]", "b: T[n]", outputs=["y: T[n]"]).linear("a", "b")
    op.kernel(kernel)
    found = failures(op)["linear"].message
    assert ".linear('b')" in found
    assert law in found
