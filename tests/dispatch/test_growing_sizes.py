"""Sizes that are new in every run do not send a Session back to the ops' rules."""

from unittest import mock

import numpy as np

import opforge as of
from opforge.binding.binder import Binding

ops = of.ops


def test_a_growing_cache_needs_the_rules_only_at_first():
    with of.Graph() as graph:
        past, new = (of.placeholder("float32", [None, None, 4]) for _ in range(2))
        keys = ops.concat_v2([past, new], 1)
        length = ops.shape(keys)[1]
        mask = of.constant(np.tri(64, dtype="float32"))[length - 1 : length, :length]
        places = ops.cast(ops.range(0, length, 1), "float32")
        y = ops.softmax(new @ ops.transpose(keys, [0, 2, 1]) + mask * places) @ keys
    session, token = of.Session(graph), np.ones((1, 1, 4), "float32")

    def step(n):
        return session.run(y, {past: token.repeat(n, 1), new: token})

    for n in range(2, 20):
        step(n)
    with mock.patch.object(Binding, "_infer", side_effect=AssertionError):
        for n in range(20, 60):
            np.testing.assert_allclose(step(n), token, rtol=1e-5)
