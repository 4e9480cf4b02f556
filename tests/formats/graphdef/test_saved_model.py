"""SavedModels that need no TensorFlow: those without variables, and those that are refused."""

import pytest

import opforge as of
from declaring import raises
from graph_files import FLOAT, node, placeholder, run
from opforge.formats.files import summarize

NODES = placeholder("a") + node("x", "Neg", "a") + node("b", "Abs", "x")


def signature(name, inputs, outputs):
    ends = [
        f'{side} {{ key: "{key}" value {{ name: "{value}" dtype: DT_FLOAT tensor_shape {{ }} }} }}'
        for side, values in (("inputs", inputs), ("outputs", outputs))
        for key, value in values.items()
    ]
    return f'signature_def {{ key: "{name}" value {{ {" ".join(ends)} }} }}'


@pytest.fixture
def folder(tmp_path):
    def write(*signatures, nodes=NODES):
        meta_graph = f"graph_def {{ {nodes} }} {' '.join(signatures)}"
        (tmp_path / "saved_model.pbtxt").write_text(f"meta_graphs {{ {meta_graph} }}")
        return tmp_path

    return write


def test_the_keys_name_the_ends_whatever_the_nodes_are_called(folder):
    path = folder(signature("serving_default", {"x": "a:0"}, {"a": "b:0", "y:0": "x:0"}))
    for source in (path, path / "saved_model.pbtxt"):
        assert run(of.load_graph(source), ["a", "y:0"], {"x": 2}) == [2, -2]
    assert "a" not in of.load_graph(path, outputs=["y"])


def test_an_input_may_lie_in_the_middle(folder):
    graph = of.load_graph(folder(signature("only", {"in": "x:0"}, {"out": "b:0", "same": "x:0"})))
    assert run(graph, ["out", "same"], {"in": -3}) == [3, -3]


def test_a_key_on_both_sides_names_neither(folder):
    graph = of.load_graph(folder(signature("only", {"state": "a:0"}, {"state": "x:0"})))
    assert run(graph, "outputs/state", {"inputs/state": 1}) == -1
    assert "state" not in graph


def test_a_signature_is_picked_by_name(folder):
    path = folder(*(signature(name, {"in": "a:0"}, {"out": name}) for name in "xb"))
    assert [run(of.load_graph(path, signature=s), "out", {"in": 1}) for s in "xb"] == [-1, 1]
    assert summarize(path, signature="x").format == "SavedModel (signature 'x'; it also has 'b')"
    with raises(of.FormatError, "no signature 'serving_default'. There are: 'b', 'x'"):
        of.load_graph(path)
    with raises(of.FormatError, "has no signature. Write it with model.export"):
        of.load_graph(folder())


def test_only_a_saved_model_has_signatures(tmp_path):
    (tmp_path / "model.pbtxt").write_text(NODES)
    with raises(of.FormatError, "only a SavedModel has signatures"):
        of.load_graph(tmp_path / "model.pbtxt", signature="serve")


def test_a_variable_that_nothing_restores_is_refused(folder):
    nodes = node("v", "VarHandleOp", dtype=FLOAT) + node("r", "ReadVariableOp", "v", dtype=FLOAT)
    path = folder(signature("only", {}, {"out": "r:0"}), nodes=nodes)
    assert not summarize(path).missing
    with raises(of.FormatError, "the variable 'v' is not in the checkpoint"):
        of.load_graph(path)


def test_a_resource_that_the_initialiser_fills_is_refused(folder):
    nodes = node("table", "Table") + node("fill", "Fill2", "table") + node("y", "Find", "table")
    initialiser = signature("__saved_model_init_op", {}, {"op": "fill"})
    with raises(of.FormatError, "Table (node 'table')", "initialiser"):
        of.load_graph(folder(signature("only", {}, {"out": "y:0"}), initialiser, nodes=nodes))
