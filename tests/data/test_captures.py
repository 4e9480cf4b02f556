"""Whatever keeps an array for later has a copy, however that array holds its memory."""

import pickle

import numpy as np
import pytest

import opforge as of
from declaring import declare
from opforge.data import arrays


def unpickled(protocol=4):
    return pickle.loads(pickle.dumps(np.ones(256, np.float32), protocol))


def through_read_only_view(array):
    view = array.view()
    view.setflags(write=False)
    return view, array


def frozen_after_a_view_was_taken(array):
    view = array.view()
    array.setflags(write=False)
    return array, view


def over_memory(array):
    return np.frombuffer(memoryview(array).toreadonly(), np.float32), array


@pytest.fixture(params=[4, 5], ids="protocol {}".format)
def source(request):
    return unpickled(request.param)


@pytest.fixture(
    params=[lambda x: (x, x), through_read_only_view, frozen_after_a_view_was_taken, over_memory]
)
def given_and_writable(request, source):
    return request.param(source)


def times_attr():
    op = declare(attrs=["t: tensor"], inputs=["x: float"], outputs=["y: float"])
    op.kernel(lambda x, *, t: x * t)
    return op


def test_constants_and_attrs(given_and_writable):
    w, writable = given_and_writable
    op, ones = times_attr(), np.ones(256, np.float32)
    op(ones, w)
    layer = of.create_layer(of.Operator(op, t=w))
    with of.Graph() as graph:
        x = of.placeholder("float32", [256])
        fetches = [x * w, op(x, w), of.constant(w), of.ops.const(w, "float32")]
    writable[:] = 7
    results = [*of.Session(graph).run(fetches, {x: ones}), op(ones, ones), *layer.forward([ones])]
    assert np.array_equal(results, np.ones((6, 256)))


def test_gradients(given_and_writable):
    w, writable = given_and_writable

    def function(x):
        y = x * w
        writable[:] = 7
        return y

    assert np.array_equal(of.grad(function)(np.ones(256, np.float32)), np.ones(256))


def test_what_nobody_can_write_to_is_not_copied_again():
    first = arrays.snapshot(unpickled())
    assert np.shares_memory(arrays.snapshot(first[1:]), first)
