"""Modes and orders that an op has no rule for, and that are derived from what it does have."""

import numpy as np
import pytest

import opforge as of
from planted import declare, only_failure


def square_and_root(square=lambda x: x * x):
    op = declare("x: T[n]", outputs=["a: T[n]", "b: T[n]"], types="double")
    op.kernel(lambda x: (x * x, np.sqrt(x.clip(0))))
    op.gradient_kernel(lambda ctx, da, db: 2 * ctx.inputs[0] * da + db * root_slope(ctx))
    op.decomposition(lambda x: (square(x), of.ops.sqrt(of.ops.relu(x))))
    return op


def root_slope(ctx):
    return np.where(ctx.inputs[0] > 0, 0.5 / ctx.outputs[1], 0)


def test_a_derived_nan_is_a_note():
    notes = [note for note in of.check_op(square_and_root()).notes if "NaN" in note]
    assert any("forward mode" in note and "jvp_kernel" in note for note in notes)


def test_a_derived_nan_of_second_order_is_a_note():
    op = declare(types="double")
    op.kernel(lambda x: x.clip(0) ** 1.5)
    op.gradient(lambda ctx, dy: dy * 1.5 * of.ops.sqrt((ctx.inputs[0] + abs(ctx.inputs[0])) / 2))
    assert any("NaN" in note and "gradient_op" in note for note in of.check_op(op).notes)


def test_a_finite_wrong_value_beside_a_nan_fails():
    op = square_and_root(lambda x: x * of.ops.stop_gradient(x))
    assert "from its decomposition, is wrong" in only_failure(op, "gradient").message


def test_a_nan_from_a_jvp_kernel_fails():
    op = square_and_root()
    op.jvp_kernel(lambda ctx, dx: (2 * ctx.inputs[0] * dx, dx * 0.5 / np.sqrt(ctx.inputs[0])))
    assert "is nan" in only_failure(op, "gradient").message


@pytest.mark.parametrize(("saved", "is_noted"), [(["x"], True), (["a", "x"], False)])
def test_second_derivatives_by_a_linear_input_need_the_others(saved, is_noted):
    def gradient(ctx, dx):
        return -dx * ctx.outputs[0], dx * ctx.residuals[0]

    op = declare("a: T[n]", "b: T[n]", outputs=["x: T[n]"], types="double")
    op.residual("factor: T[n]").linear("b").saves(*saved)
    op.kernel(lambda a, b: (b * np.exp(-a), np.exp(-a)))
    op.gradient_kernel(gradient)
    assert any("does not save" in note for note in of.check_op(op).notes) == is_noted
