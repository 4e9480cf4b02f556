"""Int and float attrs whose values change from call to call."""

import math
from unittest import mock

import numpy as np
import pytest

import opforge as of
from declaring import both_ways, declare, raises
from growth import assert_bounded
from opforge.binding import inference

X = np.float64([1, 2])


def step(kernel=lambda x, *, rate, count: x * rate + count):
    attrs = ["rate: float >= 0 < 1e9", "count: int8 = 1", "unused: float = None"]
    op = declare(attrs=attrs, inputs=["x: double[n]"], outputs=["y: double[n]"])
    op.kernel(kernel)
    op.gradient_kernel(lambda ctx, dy, *, rate: dy * rate)
    return op


class Stepper(of.OpKernel):
    def __init__(self, ctx):
        self.rate, self.count = ctx.attr("rate"), ctx.attr("count")

    def compute(self, ctx):
        ctx.set_output(0, ctx.input(0) * self.rate + self.count)


either_kernel = pytest.mark.parametrize("make", [step, lambda: step(Stepper)])


@both_ways
@either_kernel
def test_each_call_gets_its_own_values(call, make):
    op = make()
    for rate, count in [(0.5, 2), (0.25, 2), (3, -1), (np.float32(2), np.int64(7)), (0.5, 2)]:
        assert call(op, X, rate, count).tolist() == (X * rate + count).tolist()
    assert call(op, X, 2.0).tolist() == [3, 5]


@either_kernel
def test_a_new_value_is_not_bound_anew(make):
    op = make()
    gradient = of.grad(op)
    op(X, 1.0), gradient(X, 1.0)
    with mock.patch.object(inference, "resolve", side_effect=AssertionError):
        for rate in (2.0, 3.0):
            assert op(X, rate).tolist() == (X * rate + 1).tolist()
            assert gradient(X, rate).tolist() == [rate, rate]


@both_ways
@either_kernel
@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"rate": -1.0}, "attr rate is -1.0, but must be >= 0 and < 1000000000"),
        ({"rate": 1e9}, "attr rate is 1000000000.0, but must be"),
        ({"rate": math.nan}, "attr rate is nan"),
        ({"rate": True}, "attr rate is True, but must be a float"),
        ({"rate": [1.0]}, "attr rate is [1.0], but must be a float"),
        ({"rate": None}, "attr rate is None, but must be a float"),
        ({"rate": 1.0, "count": 1.0}, "attr count is 1.0, but must be an int"),
        ({"rate": 1.0, "count": 128}, "attr count is 128, but must be an int8"),
        ({"rate": 1.0, "unused": "1"}, "attr unused is '1', but must be a float"),
        ({}, "no value was given for attr 'rate: float >= 0 < 1000000000'"),
    ],
)
def test_every_value_is_checked(call, make, attrs, message):
    op = make()
    for _ in range(2):  # as the first call, and as a later one
        with raises(of.ValidationError, "My: ", message):
            call(op, X, **attrs)
        call(op, X, 1.0)


@both_ways
def test_a_kernel_gets_exactly_the_value(call):
    seen = []
    op = step(lambda x, **attrs: seen.append(repr(attrs["unused"])) or x)
    for value in (0.0, -0.0, math.nan, 1, None):
        call(op, X, 1.0, unused=value)
    assert seen == ["0.0", "-0.0", "nan", "1.0", "None"]


def test_a_value_may_choose_the_kernel():
    op = step()
    op(X, 1.0, 0)
    op.kernel(lambda x, *, rate: -x * rate, count=0)
    assert [op(X, rate, count)[0] for rate, count in [(2, 1), (2, 0), (3, 0), (3, 2)]] == [
        3,
        -2,
        -3,
        5,
    ]


def test_checks_and_patterns_see_every_value():
    op = declare(attrs=["size: int", "low: float"], outputs=["y: float[size]"])
    op.check(lambda *, low: low < 5).kernel(lambda *, size, low: np.full(size, low, np.float32))
    assert (op(1, 2.0).tolist(), op(2, 3.0).tolist()) == ([2], [3, 3])
    with raises(of.ValidationError, "does not hold"):
        op(1, 6.0)


def test_a_tape_keeps_the_value_of_each_call():
    op = step()
    assert of.grad(lambda x: op(op(x, 2.0), 5.0))(X).tolist() == [10, 10]


@either_kernel
def test_memory_stays_flat(make):
    op = make()
    assert_bounded(lambda n: (op(X, float(n)), of.grad(op)(X, n + 0.5)))
