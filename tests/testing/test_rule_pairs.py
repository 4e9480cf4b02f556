"""Derivative rules that disagree only on large values, and right ones that struggle there."""

import numpy as np
import pytest

import opforge as of
from planted import declare, only_failure, with_kernel

TYPES = ["float", "double", "half, float, double"]
ALIKE = {  # a kernel, its slope in two forms, and its decomposition
    "overflow": (
        lambda x: np.logaddexp(x, 0),
        lambda x: 1 / (1 + np.exp(-x)),
        lambda x: np.exp(x) / (1 + np.exp(x)),
        lambda x: of.ops.log1p(of.ops.exp(x)),
    ),
    "saturation": (
        np.tanh,
        lambda x: 1 - np.tanh(x) ** 2,
        lambda x: np.cosh(x) ** -2,
        lambda x: 2 * of.ops.sigmoid(2 * x) - 1,
    ),
    "cancellation": (
        lambda x: (x + 1) ** 2 - x * x,
        lambda x: 2 * (x + 1) - 2 * x,
        lambda x: np.full_like(x, 2),
        lambda x: (x + 1) * (x + 1) - x * x,
    ),
    "waves": (
        lambda x: np.sin(x / 3),
        lambda x: np.cos(x / 3) / 3,
        lambda x: np.cos(x * (1 / 3)) / 3,
        lambda x: of.ops.sin(x * (1 / 3)),
    ),
    "kinks": (
        lambda x: x.clip(0, 32),
        lambda x: (x > 0) & (x < 32),
        lambda x: (x >= 0) & (x <= 32),
        lambda x: of.ops.minimum(of.ops.relu(x), 32),
    ),
}


def times(slope):
    return lambda ctx, d: d * slope(ctx.inputs[0])


def message(op):
    return only_failure(op, "gradient").message


@pytest.mark.parametrize("types", TYPES)
def test_a_jvp_kernel_that_clips(types):
    op = with_kernel(lambda x: x * x, types=types)
    op.gradient_kernel(times(lambda x: 2 * x))
    op.jvp_kernel(times(lambda x: 2 * x.clip(-10, 10)))
    assert "is not the adjoint" in message(op)


@pytest.mark.parametrize("types", TYPES)
def test_a_gradient_that_clips(types):
    op = with_kernel(lambda x: x * x, types=types)
    op.decomposition(lambda x: x * x)
    op.gradient_kernel(times(lambda x: 2 * x.clip(-10, 10)))
    assert "that of its decomposition" in message(op)


@pytest.mark.parametrize("types", TYPES)
def test_a_gradient_that_forgets_a_clip(types):
    op = with_kernel(lambda x: x.clip(0, 20), types=types)
    op.decomposition(lambda x: of.ops.minimum(of.ops.relu(x), 20))
    op.gradient_kernel(times(lambda x: x > 0))
    assert "that of its decomposition" in message(op)


def test_a_linear_op_whose_gradient_clips():
    op = declare("x: T[n]", "w: T[n]", outputs=["y: T[n]"]).linear("x")
    op.kernel(lambda x, w: x * w)
    op.gradient_kernel(lambda ctx, dy: (dy * ctx.inputs[1].clip(-10, 10), dy * ctx.inputs[0]))
    assert "is not the adjoint" in message(op)


@pytest.mark.parametrize("types", ["float", "double"])
@pytest.mark.parametrize("name", ALIKE)
def test_right_rules_raise_no_alarm(name, types):
    kernel, slope, same_slope, decomposition = ALIKE[name]
    op = with_kernel(kernel, types=types)
    op.gradient_kernel(times(slope))
    op.jvp_kernel(times(same_slope))
    op.decomposition(decomposition)
    assert all(of.check_op(op, seed=seed).ok for seed in range(2))


def test_a_surrogate_need_not_match_the_decomposition():
    op = declare().surrogate_gradient()
    op.kernel(lambda x: x * x)
    op.decomposition(lambda x: x * x)
    op.gradient_kernel(times(lambda x: 2 * x.clip(-10, 10)))
    assert of.check_op(op).ok


def test_a_decomposition_with_other_slopes_is_no_witness():
    op = with_kernel(lambda x: x * x)
    op.decomposition(lambda x: x * of.ops.stop_gradient(x))
    op.gradient(lambda ctx, dy: 2 * ctx.inputs[0] * dy)
    assert of.check_op(op).ok


def test_half_precision_alone_gets_a_note():
    op = with_kernel(lambda x: x * x, types="half")
    op.gradient_kernel(times(lambda x: 2 * x))
    op.jvp_kernel(times(lambda x: 2 * x))
    assert any("gradients at large or tiny" in note for note in of.check_op(op).notes)
