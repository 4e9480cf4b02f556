import os
from pathlib import Path

import numpy as np
import pytest

import opforge as of
from commands import error, output, results
from graph_files import FLOAT, contents, node, placeholder

MODEL = placeholder("x") + node("twice", "Twice", "x") + node("y", "Neg", "twice", T=FLOAT)
OPS = """\
import opforge as of
of.register_op("Twice").input("x: float[...]").output("y: float[...]").kernel(lambda x: 2 * x)
"""


@pytest.fixture(autouse=True)
def _files(in_folder):
    Path("model.pbtxt").write_text(MODEL)
    Path("twice_op.py").write_text(OPS)
    np.save("in.npy", np.float32([1, 2]))


def test_a_round_trip_loses_nothing():
    with of.Graph() as graph:
        x = of.placeholder("float32", ["batch"], name="an input")
        of.placeholder("int32", name="unused")
        of.ops.neg(of.cond(x[0] > 0, lambda: x * 0.1, lambda: x), name="y")
    of.save_graph(graph, "a.pb")
    assert output("convert a.pb b.pbtxt") == "Wrote b.pbtxt\n"
    output("convert b.pbtxt c.pb")
    assert [row[:3] for row in contents(of.load_graph("c.pb"))] == [x[:3] for x in contents(graph)]
    assert results("run c.pb --feed 'an input=in.npy'") == {"y": pytest.approx([-0.1, -0.2])}


def test_a_custom_op_is_imported():
    assert 'of.register_op("Twice")' in error("convert model.pbtxt a.pb")
    output("convert model.pbtxt a.pb --ops twice_op.py")
    assert results("run a.pb --feed x=in.npy") == {"y": [-2, -4]}


@pytest.mark.parametrize(
    ("spec", "dims"),
    [("", None), ("[...]", None), ("[]", ()), ("[?, 3]", (None, 3)), ("[n,-1]", ("n", None))],
)
def test_a_cut_takes_a_shape_as_inspect_prints_it(spec, dims):
    output(f"convert model.pbtxt a.pb --input 'twice=float32{spec}' --output y")
    graph = of.load_graph("a.pb")
    assert ([x.name for x in graph], graph.value("y").shape.named_dims) == (["twice", "y"], dims)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("folder", "a SavedModel can be read, but not written"),
        (".", "a SavedModel can be read, but not written"),
        ("saved_model.pb", "a SavedModel can be read, but not written"),
        ("a.tflite", "must end in one of .pb, .pbtxt, .onnx"),
        ("nowhere/a.pb", "its folder does not exist"),
        ("model.pbtxt", "this is the source"),
        ("link.pb", "this is the source"),
        ("old.pb --output z", "no node 'z'"),
        ("old.pb --input z=float32", "inputs are: 'x' (float32[...])"),
        ("old.pb --input twice=int32", "but the file has float32"),
        ("old.pb --input x=float32[1.5]", "a size is a number, a name or ?, not '1.5'"),
        ("old.pb --signature other", "only a SavedModel has signatures"),
    ],
)
def test_a_refusal_changes_no_file(arguments, message):
    Path("link.pb").symlink_to("model.pbtxt")
    Path("old.pb").write_text("old")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert message in error(f"convert model.pbtxt {arguments} --ops twice_op.py")
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_max_bytes():
    with of.Graph() as graph:
        of.constant(np.zeros(100, np.float32))
    of.save_graph(graph, "a.pb")
    assert "limit of 399" in error("convert a.pb b.pb --max-bytes 399")
    output("convert a.pb b.pb --max-bytes 400")


def test_an_interrupted_write_leaves_the_old_file(monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    Path("old.pb").write_text("old")
    monkeypatch.setattr(os, "fsync", interrupt)
    assert "Aborted" in error("convert model.pbtxt old.pb --output x")
    assert (Path("old.pb").read_text(), list(Path().glob(".*"))) == ("old", [])
