import pytest

import opforge as of
from declaring import raises, unary
from planning import planned

Inc = unary(lambda x: x + 1, name="Inc")


@pytest.fixture
def graph():
    with of.Graph() as graph:
        x = of.placeholder("int32", [None], name="x")
        _, second = of.ops.split(0, x, 2, name="halves")
        Inc(second, name="y")
    return graph


def test_a_plan_shows_each_node_with_its_kernel(graph):
    heading, split, inc = (row.split() for row in of.Session(graph).explain("y").split("\n"))
    assert heading == ["Step", "Node", "Op", "Outputs", "Device", "Kernel"]
    assert split[:4] == ["#1", "halves", "Split(const[],", "x)"]
    assert split[-1].startswith("opforge_kernels.numpy.")
    assert inc[:5] == ["#2", "y", "Inc(#1:1)", "int32[...]", "cpu"]
    assert inc[-1].endswith(".<lambda>")


@pytest.mark.parametrize("feeds", ["halves:1", ["halves:1"], {"halves:1": None}])
def test_feeds_cut_the_plan(graph, feeds):
    assert planned(of.Session(graph), "y", feeds) == ["Inc"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"without": ["transpose"]}, "no pass 'transpose'. Did you mean 'transposes'?"),
        ({"without": 3}, "There are: array_api, identities, constants"),
        ({"without": [["gelu"]]}, "no pass ['gelu']"),
        ({"optimise": "no"}, "optimise is True or False"),
    ],
)
def test_bad_options(graph, options, message):
    with raises(of.ValidationError, message):
        of.Session(graph, **options)
