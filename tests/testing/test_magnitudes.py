"""Faults that show only on large or tiny values, and right kernels that struggle there."""

import math

import numpy as np
import pytest

import opforge as of
from planted import declare, only_failure, with_kernel

FAULTS = {
    "clip at 6": lambda x: np.minimum(x, 6),
    "clip at 1000": lambda x: np.minimum(x, 1000),
    "clip at -1000": lambda x: np.maximum(x, -1000),
    "flush": lambda x: np.where(abs(x) < 1e-4, 0, x),
}
ALIKE = {
    "softplus": (lambda x: np.logaddexp(x, 0), lambda x: np.log(1 + np.exp(x))),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), lambda x: (1 + np.tanh(x / 2)) / 2),
    "expm1": (np.expm1, lambda x: np.exp(x) - 1),
    "overflow to zero": (lambda x: 1 / np.hypot(x**7, 1), lambda x: (x**14 + 1) ** -0.5),
    "waves": (lambda x: np.sin(x / 3), lambda x: np.sin(x * (1 / 3))),
    "cancelling": (lambda x: np.expm1(x) / x, lambda x: (np.exp(x) - 1) / x),
    "raising": (np.exp, lambda x: np.vectorize(math.exp, [x.dtype])(x)),
}


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.parametrize("pattern", ["[...]", "[]"])
def test_one_kernel_of_two(name, pattern):
    op = with_kernel(np.positive, f"x: T{pattern}", outputs=[f"y: T{pattern}"], types="double")
    op.kernel(FAULTS[name], label="fast")
    only_failure(op, "kernels")


@pytest.mark.parametrize("name", FAULTS)
def test_the_kernel_of_one_dtype(name):
    op = declare(types="float, double")
    op.kernel(np.positive, T="double")
    op.kernel(FAULTS[name], T="float")
    only_failure(op, "dtypes")


@pytest.mark.parametrize("name", FAULTS)
def test_against_a_reference(name):
    op = with_kernel(FAULTS[name], types="float, double")
    only_failure(op, "reference", reference=lambda x: x)


@pytest.mark.parametrize("options", [{"T": "float"}, {"priority": -1}])
def test_one_gradient_kernel_of_two(options):
    op = with_kernel(lambda x: x * x / 2, types="float, double")
    op.gradient_kernel(lambda ctx, dy: dy * ctx.inputs[0])
    op.gradient_kernel(lambda ctx, dy: dy * ctx.inputs[0].clip(-1000, 1000), **options)
    only_failure(op, "gradient")


@pytest.mark.parametrize("types", ["float", "float, double"])
@pytest.mark.parametrize("name", ALIKE)
def test_right_kernels_raise_no_alarm(name, types):
    first, second = ALIKE[name]
    op = with_kernel(first, types=types)
    op.kernel(second, label="other")
    assert all(of.check_op(op, seed=seed).ok for seed in range(3))


def test_samples_are_not_rescaled():
    op = with_kernel(np.positive)
    op.kernel(FAULTS["clip at 6"], label="fast")
    assert of.check_op(op, samples=[np.float32([1, 2])]).ok
