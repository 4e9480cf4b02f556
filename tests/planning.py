"""Looks into a Session's plan, and compares optimised runs with plain ones."""

import re

import numpy as np

import opforge as of
from standard_kernels import spare_table


def planned(session, fetches, feeds=(), targets=()):
    """The op of each step, as the printed plan shows it."""
    _, *rows = session.explain(fetches, feeds, targets).split("\n")
    return [re.split(r"\s{2,}", row)[2].partition("(")[0] for row in rows]


def noise(*shape, dtype="float64", seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind == "f":
            tolerance = 500 * np.finfo(theirs.dtype).eps
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(ours, theirs)


def optimised(function, *inputs, shapes=None, **options):
    """The plan's ops for `function` of placeholders, once its results are seen to be unchanged.

    Unless `shapes` says otherwise, the first size of each placeholder is left open.
    """
    shapes = shapes or [[None, *array.shape[1:]] for array in inputs]
    with of.Graph() as graph:
        feeds = {of.placeholder(x.dtype, shape): x for x, shape in zip(inputs, shapes, strict=True)}
        fetches = function(*feeds)
    fetches = list(fetches) if isinstance(fetches, list | tuple) else [fetches]
    session = of.Session(graph, **options)
    assert_same(session.run(fetches, feeds), of.Session(graph, optimise=False).run(fetches, feeds))
    return planned(session, fetches)


def override(monkeypatch, op, kernel):
    """Give a standard op a user's kernel, until the test ends."""
    monkeypatch.setattr(op, "_table", spare_table(op))
    op.kernel(kernel, priority=1)
