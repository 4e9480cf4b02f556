"""A program whose calls all differ does not fill memory with what was cached for them."""

import numpy as np
import pytest

import opforge as of
from declaring import declare, raises, unary
from growth import CALLS, assert_bounded

ONE = np.ones(1)


def same_shape():
    op = declare(inputs=["x: double[n]"], outputs=["y: double[n]"])
    op.kernel(lambda x: -x)
    return op


def test_one_object_kept_for_each_call_is_noticed():
    cache = {}
    with raises(AssertionError, "more blocks of memory"):
        assert_bounded(lambda n: cache.setdefault(n))


@pytest.mark.parametrize("options", [{}, {"name": "named"}], ids=["plain", "named"])
class TestEagerCalls:
    """A plain call may take a shortcut, and a named one goes the whole way."""

    def test_new_shapes(self, options):
        op = same_shape()
        assert_bounded(lambda n: op(np.ones(n), **options))

    def test_new_attrs(self, options):
        op = unary(lambda x, *, n: x + n, "n: int")
        assert_bounded(lambda n: op(ONE, n, **options))


def test_new_values_that_decide_a_shape():
    assert_bounded(lambda n: of.ops.fill([n], 0.0))


def test_new_literals():
    assert_bounded(lambda n: of.ops.add(ONE, n + 0.5))


def test_new_classes_of_input():
    op = same_shape()
    assert_bounded(lambda n: op(ONE.view(type("Subclass", (np.ndarray,), {}))))


def test_a_session_fed_new_shapes():
    op = same_shape()
    with of.Graph() as graph:
        x = of.placeholder("double", [None])
        y = op(op(x))
    session = of.Session(graph)
    assert_bounded(lambda n: session.run(y, {x: np.ones(n)}))


def test_a_session_asked_for_new_fetches():
    with of.Graph() as graph:
        values = [of.constant(bit) for bit in range((2 * CALLS).bit_length())]
    session = of.Session(graph, optimise=False)
    assert_bounded(lambda n: session.run([x for bit, x in enumerate(values) if n >> bit & 1]))
