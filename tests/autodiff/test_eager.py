from collections import namedtuple

import numpy as np
import pytest

import opforge as of
from declaring import raises, unary


def test_gradients_have_the_structure_and_kind_of_the_argument():
    weights = {"a": np.float32([2]), "b": [of.Tensor([3.0])]}
    value, gradient = of.value_and_grad(lambda w, k: w["a"] * w["b"][0] * k)(weights, k=2)
    assert (type(gradient["a"]), type(gradient["b"][0])) == (np.ndarray, of.Tensor)
    assert (value.tolist(), gradient["a"].tolist(), gradient["b"][0].tolist()) == ([12], [6], [4])


def test_gradients_share_no_memory():
    assert not np.shares_memory(*of.grad(lambda a, b: a + b, (0, 1))(np.ones(2), np.ones(2)))


def test_python_control_flow():
    assert of.grad(lambda x: x * x if x > 0 else -x)(-3.0).item() == -1


@pytest.mark.parametrize(
    "escape", [np.sum, np.cos, np.asarray, float, of.Tensor, lambda x: x * [x]]
)
def test_leaving_ops_is_an_error_and_not_a_zero(escape):
    with raises(TypeError):
        of.grad(escape)(np.ones(()))


def test_a_later_write_does_not_change_the_gradient():
    def function(x):
        buffer = np.full((), 3.0)
        y = x * buffer
        buffer[...] = 0
        return y

    assert of.grad(function)(np.ones(())) == 3


def test_nested_gradients_keep_their_variables_apart():
    assert of.grad(lambda x: x * of.grad(lambda y: x + y)(x))(5.0).item() == 1


@pytest.mark.parametrize(
    ("function", "argnums", "argument", "message"),
    [
        (lambda x: x, 0, 1, "only floats have gradients"),
        (lambda x: x, 1, 1.0, "argnums is 1"),
        (lambda x: x > 0, 0, 1.0, "one float tensor"),
        (lambda x: (x, x), 0, 1.0, "one float tensor"),
    ],
)
def test_bad_uses(function, argnums, argument, message):
    with raises(of.ValidationError, message):
        of.grad(function, argnums)(argument)


def test_nor_does_a_write_behind_a_read_only_view():
    buffer = np.ones(2)
    view = np.broadcast_to(buffer, (2,))

    def function(w):
        first = w * view
        buffer[:] = 2
        return first + w * view

    assert of.grad(function)(np.ones(2)).tolist() == [3, 3]


@pytest.mark.parametrize("kind", [np.array, of.Tensor])
def test_a_rule_cannot_change_what_other_rules_get(kind):
    op = unary(lambda x: x * 2)

    @op.gradient
    def _(ctx, dy):
        dy *= 2
        return dy

    with raises(ValueError, "read-only"):
        of.grad(lambda x: op(x) + op(x))(kind([1.0]))


def test_equality_and_named_tuples():
    Pair = namedtuple("Pair", "a b")
    gradient = of.grad(lambda p: p.a if p.b == 0 else p.a * p.b)(Pair(2.0, 3.0))
    assert (gradient.a.item(), gradient.b.item()) == (3, 2)
