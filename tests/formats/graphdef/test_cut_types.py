"""A cut keeps the type of its value, also where no attr beside it gives that type."""

import pytest

import opforge as of
from declaring import raises
from graph_files import FLOAT, node, placeholder, run

X, RATIO = placeholder("x"), node("y", "FloorDiv", "cut", "cut")


@pytest.mark.parametrize(
    "source",
    [
        node("cut", "Neg", "x"),
        node("a", "Neg", "x") + node("b", "Abs", "a") + node("cut", "Sub", "a", "b"),
        node("cut", "IdentityN", "x"),
        node("cut", "Unknown") + node("unused", "Neg", "cut", T=FLOAT),
        node("a", "Unknown") + node("b", "Neg", "a", T=FLOAT) + node("cut", "Neg", "b"),
    ],
    ids=["inferred", "chain", "list", "another reader", "after a missing op"],
)
def test_the_type_follows_from_other_nodes(source, load):
    with raises(of.ValidationError, "'cut:0' is int64, but the file has float32"):
        load(X, source, RATIO, inputs={"cut": "int64"}, outputs="y")
    graph = load(X, source, RATIO, inputs={"cut": "float32"}, outputs="y")
    assert run(graph, "y", {"cut": [2]}) == [1]


def test_a_type_counts_though_the_op_does_not_take_it(load):
    with raises(of.ValidationError, "'cut' is int64, but the file has qint8"):
        load(X, node("cut", "Neg", "x", T="type: DT_QINT8"), RATIO, inputs={"cut": "int64"})


def test_a_type_that_cannot_be_read_is_not_replaced(load):
    with raises(of.FormatError, "node 'cut'", "unknown type 'number 77'"):
        load(placeholder("cut", "type: 77"), RATIO, inputs={"cut": "int64"})


@pytest.mark.parametrize("parent", ["cut", "absent", "unknown"])
def test_what_is_cut_off_need_not_be_valid(parent, load):
    parts = node("unknown", "Unknown"), node("cut", "Neg", parent), RATIO
    assert load(*parts, inputs={"cut": "int64"}, outputs="y").value("y").dtype == "int64"
