"""Random graphs give the same results and effects with the optimiser on and off."""

import pytest

import opforge as of
from opforge.optimiser.request import REWRITING_PASSES
from planning import assert_same
from random_graphs import RandomGraph

IDLE_PASSES = "array_api", "custom", "half_floats", "views"
STANDARD_PASSES = [name for name in REWRITING_PASSES if name not in IDLE_PASSES]


def check(case, **options):
    found, found_log = case.run(of.Session(case.graph, **options))
    expected, expected_log = case.run(of.Session(case.graph, optimise=False))
    assert found_log == expected_log
    assert_same(found, expected)


@pytest.mark.parametrize("seed", range(100))
def test_with_all_passes_and_with_some(seed):
    case = RandomGraph(seed)
    before = [(node.op, node.inputs, [v.shape for v in node.outputs]) for node in case.graph]
    check(case)
    check(case, without=[name for name in STANDARD_PASSES if case.chance(0.5)])
    assert before == [
        (node.op, node.inputs, [v.shape for v in node.outputs]) for node in case.graph
    ]


def test_the_graphs_give_every_pass_something_to_do():
    idle = set(STANDARD_PASSES)
    for case in map(RandomGraph, range(100)):
        request = case.fetches, case.feeds, case.targets
        whole = of.Session(case.graph).explain(*request)
        idle = {n for n in idle if of.Session(case.graph, without=n).explain(*request) == whole}
        if not idle:
            break
    assert not idle
