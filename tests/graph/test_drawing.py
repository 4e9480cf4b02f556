"""Drawings are judged by what Graphviz renders from them."""

import json
import sys
from xml.etree import ElementTree

import graphviz
import numpy as np
import pytest

import opforge as of
from commands import Picture
from opforge.graph import drawing

SVG = "{http://www.w3.org/2000/svg}"

needs_dot = pytest.mark.needs(program="dot")


def texts(graph, kind):
    """The lines of text of each "node", "edge" or "cluster"."""
    root = ElementTree.fromstring(graph.draw().pipe(format="svg"))
    groups = [group for group in root.iter(f"{SVG}g") if group.get("class") == kind]
    lines = ([text.text.strip() for text in group.iter(f"{SVG}text")] for group in groups)
    return sorted(filter(None, lines))


def layout(graph):
    return json.loads(graph.draw().pipe(format="dot_json"))


def chain(length):
    with of.Graph() as graph:
        x = of.placeholder("float32", [2])
        for _ in range(length):
            x = of.ops.relu(x)
    return graph


@needs_dot
def test_edges_carry_dtypes_and_shapes_even_where_nothing_reads_them():
    with of.Graph() as graph:
        x = of.placeholder("float32", [None, 3], name="x")
        of.ops.cast(x, "int32")
        of.placeholder("bool")
    assert isinstance(graph.draw(), graphviz.Digraph)
    assert texts(graph, "edge") == [["bool[...]"], ["float32[?, 3]"], ["int32[?, 3]"]]


@needs_dot
def test_several_outputs_are_numbered():
    with of.Graph() as graph:
        of.ops.top_k_v2(of.placeholder("float32", [5]), 2)
    assert texts(graph, "edge")[:2] == [["0: float32[2]"], ["1: int32[2]"]]


@needs_dot
def test_nodes_show_attrs_that_are_not_defaults_and_small_constants():
    with of.Graph() as graph:
        of.ops.leaky_relu(of.constant([1.5, 2.5], name="small"), alpha=0.5, name="steep")
        of.ops.leaky_relu(of.constant(np.ones(100, np.float32), name="large"), name="plain")
    assert texts(graph, "node") == [
        ["Const", "large"],
        ["Const", "small", "[1.5 2.5]"],
        ["LeakyRelu", "plain"],
        ["LeakyRelu", "steep", "alpha = 0.5"],
    ]


@needs_dot
def test_name_scopes_are_nested_clusters():
    with of.Graph() as graph:
        x = of.placeholder("float32", [2], name="x")
        with of.name_scope("outer"):
            x = x + 1
            with of.name_scope("inner"):
                of.ops.relu(x)
    assert texts(graph, "cluster") == [["inner"], ["outer"]]
    outer, inner = layout(graph)["objects"][:2]
    assert (len(outer["nodes"]), len(inner["nodes"])) == (3, 1)
    assert outer["subgraphs"] == [inner["_gvid"]]


@needs_dot
def test_scopes_of_any_depth_can_be_drawn():
    with of.Graph() as graph:
        of.placeholder("float32", name="a/" * 5000 + "x")
    assert len(texts(graph, "cluster")) == 16


@needs_dot
def test_control_edges_are_dashed():
    with of.Graph() as graph:
        x = of.placeholder("float32", [2])
        with of.control_dependencies([x]):
            of.ops.relu(x)
    styles = [edge.get("style", "") for edge in layout(graph)["edges"]]
    assert sorted(styles) == ["", "", "dashed"]


@needs_dot
@pytest.mark.parametrize(
    "name",
    ['a "b"', "end\\", r"\N\l\G\\", "<b>x", "a|{b}", "&lt; &amp; &", "x:y", "node", "é'", "]"],
)
def test_names_stay_text(name):
    with of.Graph() as graph, of.name_scope(name):
        of.placeholder("float32", name=name)
    assert texts(graph, "node") == [["Placeholder", name]]
    assert texts(graph, "cluster") == [[name]]


@needs_dot
def test_attr_values_stay_text():
    op = of.register_op("Tagged").attr("tag: string")
    with of.Graph() as graph:
        op('</b>\n"\0', name="/n")
        of.constant("<i>\n\0x", name="c")
    assert texts(graph, "node") == [
        ["Const", "c", r"'<i>\n\x00x'"],
        ["Tagged", "n", r"""tag = '</b>\n"\000'"""],
    ]


@needs_dot
def test_a_notebook_gets_svg():
    assert ElementTree.fromstring(chain(2)._repr_svg_()).tag == f"{SVG}svg"


@needs_dot
def test_a_notebook_gets_the_repr_of_a_large_or_empty_graph():
    assert chain(400)._repr_svg_() is None
    assert of.Graph()._repr_svg_() is None


def test_a_notebook_gets_the_repr_without_dot(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert chain(2)._repr_svg_() is None


@pytest.mark.parametrize("script", ["exit 1", "while :; do :; done"])
def test_a_notebook_gets_the_repr_if_dot_fails_or_never_ends(monkeypatch, tmp_path, script):
    (tmp_path / "dot").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "dot").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(drawing, "MAX_NOTEBOOK_SECONDS", 0.1)
    assert chain(2)._repr_svg_() is None


@needs_dot
def test_a_notebook_gets_the_repr_without_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    assert chain(2)._repr_svg_() is None


def test_drawing_without_the_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(ImportError, match=r"opforge\[draw\]"):
        chain(2).draw()


@needs_dot
def test_a_function_is_drawn_once_however_many_nodes_hold_it():
    def inner(x, unused):
        return of.ops.relu(x)

    def outer(x):
        return traced(x, x), x

    traced = of.trace(inner, ("float32", [2]), ("float32", [2]))
    with of.Graph() as graph:
        x = of.placeholder("float32", [2])
        of.trace(outer, ("float32", [2]))(traced(traced(x, x), x))
    picture = Picture(graph.draw().source)
    clusters = {title: nodes for title, nodes in picture.clusters if title.startswith("function")}
    assert (len(clusters), picture.nodes.count("Relu")) == (2, 1)
    parameters = ["Placeholder | arg0", "Placeholder | arg1"]
    assert clusters["function inner"] == [*parameters, "Relu", "result 0"]
    assert ("Placeholder | arg0", "float32[2]", "result 1") in picture.edges
    assert [label for _, label, _ in picture.edges].count("f") == 4


@needs_dot
def test_branches_are_told_apart():
    with of.Graph() as graph:
        x = of.placeholder("float32", [])
        of.cond(x > 0, of.ops.relu, of.ops.neg, x)
    labels = {label for _, label, _ in Picture(graph.draw().source).edges}
    assert {"then_branch", "else_branch"} <= labels


@needs_dot
def test_a_notebook_counts_the_nodes_of_functions():
    long = of.trace(lambda x: sum([x] * 400, x), ("float32", []))
    with of.Graph() as graph:
        long(of.placeholder("float32", []))
    assert graph._repr_svg_() is None
