"""`inspect` and `draw` on a GraphDef whose ops this process lacks."""

from pathlib import Path

import pytest

import opforge as of
from commands import Picture, error, invoke, output
from graph_files import FLOAT, node, placeholder

pytestmark = pytest.mark.usefixtures("in_folder")
needs_dot = pytest.mark.needs(program="dot")


def drawn(text, options=""):
    Path("model.pbtxt").write_text(text)
    return Picture(output(f"draw model.pbtxt {options}"))


@pytest.fixture
def nested():
    """The op Rare is in a branch in a loop."""
    rare = of.register_op("Rare", registry=of.Registry()).input("x: float[]").output("y: float[]")
    with of.Graph() as graph:
        x = of.placeholder("float32", [], name="x")
        of.while_loop(lambda x: x < 9, lambda x: (of.cond(x > 0, rare, of.ops.exp, x),), [x])
    of.save_graph(graph, "nested.pb")


def test_inspect_looks_inside_bodies(nested):
    rows = [line.split() for line in output("inspect nested.pb").splitlines()]
    assert ["Rare", "1,", "missing"] in rows
    assert ["Exp", "1"] in rows


@needs_dot
def test_draw_marks_an_op_inside_bodies(nested):
    result = invoke("draw nested.pb")
    assert "Marked as missing: Rare." in result.stderr
    picture = Picture(result.stdout)
    assert picture.marked == ["Rare (missing)"]
    assert ["Placeholder | arg0", "Rare (missing)", "result 0"] in [x for _, x in picture.clusters]
    assert {"cond", "body", "then_branch", "else_branch"} <= {x for _, x, _ in picture.edges}


@needs_dot
def test_the_nodes_after_it_need_not_be_valid():
    picture = drawn(
        placeholder("x", shape="shape { dim { size: 3 } }")
        + node("m", "Mystery", "x", "y", width="i: 4")
        + node("y", "Conv2D", "m:2", "absent", "^x", T=FLOAT)
    )
    box = "Mystery (missing) | m | width = 4"
    assert picture.marked == [box]
    assert ("Placeholder | x", "float32[3]", box) in picture.edges
    assert (box, "2: float32", "Conv2D | y") in picture.edges


@needs_dot
def test_the_cut_still_applies():
    chain = zip("bcde", ("Early", "Neg", "Mystery", "Late"), "abcd", strict=True)
    text = placeholder("a") + "".join(node(*link) for link in chain)
    picture = drawn(text, "--input c=float32[2] --output d")
    assert picture.nodes == ["Placeholder | c", "Mystery (missing) | d"]
    assert drawn(text, "--input c=float32").marked == ["Late (missing) | e", picture.nodes[1]]


@needs_dot
def test_its_text_stays_text():
    picture = drawn(node("<i>]", r"</b>\\N\033", tag='s: "<br/>&"'))
    assert picture.marked == [r"</b>\N\x1b (missing) | <i>] | tag = '<br/>&'"]


def test_another_fault_is_still_an_error():
    Path("model.pbtxt").write_text(node("y", "Neg", "absent", T=FLOAT))
    assert "dangling input" in error("draw model.pbtxt")
