"""Arithmetic on sizes and indices gives the same results, and the same errors, when it is fused."""

import itertools

import numpy as np
import pytest

import opforge as of
from planning import assert_same, noise, optimised, planned

ops = of.ops
X = noise(2, 3, 4)
OPEN = [None] * 3


def outcome(session, fetches, feeds):
    try:
        return session.run(fetches, feeds)
    except of.OpForgeError as error:
        return str(error)


def assert_same_outcomes(graph, fetches, all_feeds):
    """Gives how many of the runs raised."""
    sessions, errors = [of.Session(graph, optimise=on) for on in (True, False)], 0
    for feeds in all_feeds:
        found, expected = (outcome(session, fetches, feeds) for session in sessions)
        if isinstance(expected, str):
            assert found == expected
            errors += 1
        else:
            assert not isinstance(found, str), found
            assert_same(found, expected)
    return errors


def random_size(random, shapes, depth):
    def pick(*choices):
        return choices[random.integers(len(choices))]

    if not depth:
        return pick(*shapes)[pick(0, 1, -1)]
    a, b, c = (random_size(random, shapes, random.integers(depth)) for _ in range(3))
    other = "int32" if a.dtype == "int64" else "int64"
    return pick(
        lambda: pick(ops.add_v2, ops.sub, ops.mul, ops.maximum, ops.minimum)(a, b),
        lambda: pick(ops.floor_div, ops.floor_mod)(-a, pick(1, 2, 3)),
        lambda: ops.select_v2(pick(ops.equal, ops.not_equal, ops.less, ops.greater)(a, 2), b, c),
        lambda: ops.select_v2((a < b) & (b < 3), c, 1),
        lambda: ops.gather_v2(ops.concat_v2([ops.pack([a, b]), [5]], 0) + 1, pick(0, 1, 2), 0),
        lambda: ops.squeeze(ops.reshape(ops.pack([a, b]), [2, 1])[::-1][0]),
        lambda: ops.cast(ops.cast(a * 2**30 * 2, other), a.dtype) // 2**30,
    )()


@pytest.mark.parametrize("seed", range(40))
def test_random_arithmetic(seed):
    random = np.random.default_rng(seed)
    with of.Graph() as graph:
        x, y = of.placeholder("float64", ["n", None]), of.placeholder("float64", [None, "n"])
        shapes = [ops.shape(value, ["int32", "int64"][seed % 2]) for value in (x, y, ops.sin(x))]
        a, b = (random_size(random, shapes, 3) for _ in range(2))
        uses = [
            ops.pack([a, b]),
            ops.reshape(x, ops.pack([a, -1])),
            ops.broadcast_to(x, ops.pack([2, a, b])),
            ops.range(a, b, 1),
            x[a:b],
            x[:, b:][:a, 1:],
            ops.transpose(ops.reshape(ops.transpose(x, [1, 0]), ops.pack([-1, 1, b])), [2, 0, 1]),
        ]
    sizes = list(itertools.product([0, 1, 2, 3], [1, 4], [0, 2]))
    assert planned(of.Session(graph), uses[0])[-1] == "Sizes"
    for use in uses:
        assert_same_outcomes(graph, [use], ({x: noise(n, m), y: noise(k, n)} for n, m, k in sizes))


def test_the_ops_that_take_sizes_work_them_out_themselves():
    def function(x):
        n, m = ops.shape(x)[0], ops.shape(x)[1]
        return (
            ops.reshape(x, ops.pack([m, ops.select_v2(ops.equal(n, 0), m, n), 4])),
            ops.broadcast_to(x, ops.pack([n + 1, n, m, 4])),
            ops.range(n, n + m, 1),
            x[:, 1 - m :, :n],
            ops.expand_dims(ops.expand_dims(ops.expand_dims(x, 0), -1), 2),
        )

    assert optimised(function, X, shapes=[OPEN]) == [
        "Regroup",
        "Stretch",
        "Count",
        "Cut",
        "Regroup",
    ]


def test_a_reshape_takes_in_the_transposes_on_either_side():
    def function(x):
        y = ops.transpose(x, [1, 2, 0])
        return ops.transpose(ops.reshape(y, ops.pack([ops.shape(x)[1], -1, 2])), [2, 0, 1])

    assert optimised(function, X, shapes=[OPEN]) == ["Regroup"]


def test_a_value_from_far_back_is_not_kept_to_be_measured():
    def function(x):
        y = early = ops.sin(x)
        for _ in range(6):
            y = ops.cos(y)
        return ops.reshape(y, ops.pack([ops.shape(early)[1], -1]))

    plan = optimised(function, X, shapes=[OPEN])
    assert plan[:2] + plan[-2:] == ["Sin", "Shape", "Sizes", "Reshape"]


def test_a_value_is_still_checked_though_its_size_is_not_picked():
    with of.Graph() as graph:
        x = of.placeholder("float64", [None])
        size = ops.pack([ops.shape(x + noise(3))[0], ops.shape(x)[0]])[1:]
        y = ops.reshape(x, size)
    assert assert_same_outcomes(graph, [y], [{x: noise(2)}, {x: noise(3)}]) == 1


@pytest.mark.parametrize("rows", [lambda x, y: ops.shape(x)[0], lambda x, y: ops.shape(y)[0] // 3])
def test_a_product_of_flattened_rows_takes_in_what_follows(rows):
    with of.Graph() as graph:
        x = of.placeholder("float64", OPEN)
        y = ops.mat_mul(ops.reshape(x, [-1, 4]), noise(4, 5)) + noise(5)
        y = ops.relu(ops.reshape(y, ops.pack([rows(x, y), 3, 5])))
    assert planned(of.Session(graph), y) == ["Regroup", "FusedMatMul"]
    shapes = [(2, 3, 4), (2, 6, 2), (0, 3, 4), (1, 1, 4), (1, 1, 3)]
    assert assert_same_outcomes(graph, [y], ({x: noise(*shape)} for shape in shapes)) == 2


def wrapped(indices, size):
    return ops.select_v2(indices < 0, indices + size, indices)


@pytest.mark.parametrize("indices", [-1, 2, [[0, -3], [2, -1]], [], [3], [-4], 3])
@pytest.mark.parametrize("rows", [None, 3])
def test_an_index_that_counts_from_the_end(indices, rows):
    indices = np.array(indices, np.int64)
    with of.Graph() as graph:
        x, i = of.placeholder("float64", [None, rows, 4]), of.placeholder("int64", indices.shape)
        y = ops.gather_v2(x, wrapped(i, ops.shape(x, "int64")[1]), 1)
    assert planned(of.Session(graph), y) == ["Take"]
    errors = assert_same_outcomes(graph, [y], ({x: data, i: indices} for data in (X, X[:0])))
    assert errors == 2 * ((indices >= 3) | (indices < -3)).any()


@pytest.mark.parametrize(
    "indices", [[-1, 2], [[0, -3], [-2, 1]], np.zeros((0, 2)), [[2, 0]], [0, -4]]
)
def test_tuples_that_count_from_the_end(indices):
    indices = np.array(indices, np.int64)
    with of.Graph() as graph:
        x, i = of.placeholder("float64", OPEN), of.placeholder("int64", indices.shape)
        y = ops.gather_nd(x, wrapped(i, ops.shape(x, "int64")[:2]))
    assert planned(of.Session(graph), y) == ["TakeNd"]
    errors = assert_same_outcomes(graph, [y], ({x: data, i: indices} for data in (X, X[..., :0])))
    assert errors == 2 * ((indices >= [2, 3]) | (indices < [-2, -3])).any()


@pytest.mark.parametrize("size", [lambda x: np.int64(2), lambda x: ops.shape(x, "int64")[0]])
def test_an_index_that_wraps_at_another_size_stays(size):
    def function(x, i):
        return ops.gather_v2(x, wrapped(i, size(x)), 1)

    assert optimised(function, X, np.int64([-1, 0]))[-2:] == ["SelectV2", "GatherV2"]
