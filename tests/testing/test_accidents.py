"""An op's code that breaks down is reported, with the line at which it did."""

import sys

import numpy as np
import pytest

import opforge as of
from planted import declare, only_failure, with_kernel


def test_a_crash_shows_the_line_of_the_user_and_not_that_of_numpy():
    def peak(x):
        return np.max(x)

    message = only_failure(with_kernel(lambda x: x - peak(x)), "crash").message
    line = peak.__code__.co_firstlineno + 1
    assert f"Raised at test_accidents.py:{line}: return np.max(x)\n" in message


@pytest.mark.parametrize("kind", ["gradient", "gradient_kernel"])
def test_a_gradient_that_raises_shows_its_line(kind):
    def gradient(ctx, dy):
        return dy * ctx.attrs["typo"]

    op = with_kernel(lambda x: x)
    getattr(op, kind)(gradient)
    assert 'return dy * ctx.attrs["typo"]\n' in only_failure(op, "gradient").message


@pytest.mark.parametrize("part", ["kernel", "gradient"])
def test_an_exit_is_a_crash(part):
    op = declare()
    op.kernel(lambda x: x)
    getattr(op, part)(lambda *_: sys.exit(0))
    assert "raised SystemExit(0)" in only_failure(op, "crash").message


def test_a_shape_function_that_breaks_down_on_empty_input():
    op = declare("x: T[n]", outputs=["y: T"]).shape_fn(lambda x: [x[0] ** 2 // x[0]])
    op.kernel(lambda x: x)
    failure = only_failure(op, "crash")
    assert "ZeroDivisionError" in failure.message
    assert "np.zeros((0,)" in failure.reproduction


def test_a_shape_function_that_indexes_past_the_rank_refuses_the_call():
    op = declare("x: T", outputs=["y: T"]).shape_fn(lambda x: [x[1], x[0], *x[2:]])
    op.kernel(lambda x: x.swapaxes(0, 1))
    assert of.check_op(op).ok
