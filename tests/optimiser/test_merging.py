import numpy as np

import opforge as of
from planning import noise, optimised

ops = of.ops


def test_equal_nodes_run_once():
    def function(x):
        return ops.sin(x + 1), ops.sin(1 + x), ops.sum(x, 0), ops.sum(x, 0, keep_dims=False)

    assert optimised(function, noise(3)) == ["AddV2", "Sin", "Sum"]
    assert len(optimised(function, noise(3), without="duplicates")) == 6


def test_nodes_that_differ_in_any_way_stay_apart():
    def function(x):
        return (
            *(x - 1, 1 - x, x * 0.0, x * -0.0),
            *(ops.leaky_relu(x, 0.1), ops.leaky_relu(x, 0.2), ops.sin(x), ops.cos(x)),
        )

    assert len(optimised(function, noise(3))) == 8


def test_strings_are_not_joined_in_the_other_order():
    with of.Graph() as graph:
        a, b = of.placeholder("string"), of.placeholder("string")
        fetches = [ops.add(a, b), ops.add(b, a)]
    assert of.Session(graph).run(fetches, {a: "a", b: "b"}) == ["ab", "ba"]


def test_merged_results_share_no_memory():
    with of.Graph() as graph:
        x = of.placeholder("float64")
        fetches = [ops.sin(x), ops.sin(x), ops.identity(x), ops.identity(x)]
    data = noise(3)
    arrays = [data, *of.Session(graph).run(fetches, {x: data})]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
