"""The commands on ONNX models and SavedModels."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf

import opforge as of
from commands import Picture, error, output, results
from onnx_models import parse, runtime

X = np.float32([[1, -2], [3, 4]])
BRANCHING = """
    g(float[N, 2] x, bool c) => (float[N, 2] y) {
        y = If(c) <
            then_branch = a() => (float[N, 2] p) {
                m = custom.Rare<width = 4>(x)
                p = Flatten(m)
            },
            else_branch = b() => (float[N, 2] q) { q = Neg(x) }
        >
    }"""

needs_dot = pytest.mark.needs(program="dot")


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    np.save("x.npy", X)


def write(text):
    onnx.save(parse(text), "model.onnx")


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    module, folder = tf.Module(), tmp_path_factory.mktemp("model")
    module.scale, spec = tf.Variable(3.0), tf.TensorSpec([None, 2], name="pixels")
    functions = {
        "serving_default": lambda pixels: {"scaled": pixels * module.scale},
        "shifting": lambda pixels: {"shifted": pixels + module.scale},
        "rare": lambda pixels: {"y": tf.math.zeta(pixels, module.scale)},
    }
    signatures = {
        name: tf.function(function, autograph=False).get_concrete_function(spec)
        for name, function in functions.items()
    }
    tf.saved_model.save(module, str(folder), signatures)
    return folder


def test_a_saved_model_is_run_and_inspected(saved_model):
    run = f"run {saved_model} --feed pixels=x.npy"
    assert results(run) == {"scaled": (X * 3).tolist()}
    assert results(f"{run} --signature shifting") == {"shifted": (X + 3).tolist()}
    assert "shifted" in output(f"inspect {saved_model}/ --signature shifting")
    assert "'rare', 'serving_default', 'shifting'" in error(f"{run} --signature other")
    assert "inputs are: 'pixels' (float32[?, 2])" in error(f"run {saved_model} --feed x=x.npy")


def test_a_saved_model_is_converted(saved_model):
    output(f"convert {saved_model} a.onnx --signature shifting")
    np.testing.assert_array_equal(runtime("a.onnx").run(["shifted"], {"pixels": X}), [X + 3])
    output(f"convert {saved_model} a.pb")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(Path("a.pb").read_bytes()), name="")
        np.testing.assert_array_equal(session.run("scaled:0", {"pixels:0": X}), X * 3)


@pytest.mark.parametrize("name", ["saved_model.pb", "fingerprint.pb"])
def test_a_saved_model_is_not_overwritten(saved_model, name):
    Path("link.pb").symlink_to(saved_model / name)
    assert "this is the source, or a part of it" in error(f"convert {saved_model} link.pb")


@pytest.mark.parametrize("between", ["a.onnx", "a.pb", "a.pbtxt"])
def test_inputs_and_outputs_keep_their_names_and_order(between):
    model = parse("""
        g(float[N, 2] x, int64[1] unused) => (float[N, 2] z, float[N, 2] y, float[N, 1] b) {
            y = Neg(x)
            z = Relu(y)
            a, b = Split<axis = 1, num_outputs = 2>(z)
        }""")
    model.graph.input[0].name = model.graph.node[0].input[0] = "an input:0"
    model.graph.output[2].name = model.graph.node[2].output[1] = "/head/out:1"
    onnx.save(model, "model.onnx")
    output(f"convert model.onnx {between}")
    output(f"convert {between} again.onnx")
    before, after = runtime("model.onnx"), runtime("again.onnx")
    for side in "get_inputs", "get_outputs":
        old, new = ([(x.name, x.shape) for x in getattr(s, side)()] for s in (before, after))
        assert old == new
    feeds = {"an input:0": X, "unused": np.int64([0])}
    np.testing.assert_equal(after.run(None, feeds), before.run(None, feeds))


def test_a_wrong_feed_lists_the_inputs():
    write("g(float[N, 2] pixels) => (float[N, 2] y) { y = Neg(pixels) }")
    assert "inputs are: 'pixels' (float32[N, 2])" in error("run model.onnx --feed x=x.npy")


def test_inspect_looks_inside_bodies():
    write(BRANCHING)
    rows = [line.split() for line in output("inspect model.onnx").splitlines()]
    assert ["custom::Rare", "1,", "missing"] in rows
    assert ["Neg", "1"] in rows


def test_external_data_is_not_overwritten():
    model = parse("g(float[2, 2] x) => (float[2, 2] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="w.pb", size_threshold=0)
    assert "this is the source, or a part of it" in error("convert model.onnx w.pb")


@needs_dot
def test_draw_marks_an_op_inside_an_onnx_body():
    write(BRANCHING)
    picture, box = Picture(output("draw model.onnx")), "custom::Rare (missing) | m | width = 4"
    assert picture.marked == [box]
    assert ("then_branch of y", [box, "Flatten | p", "result 0"]) in picture.clusters
    assert ("Placeholder | x", "float32[N, 2]", box) in picture.edges


@needs_dot
def test_draw_cuts_an_onnx_model():
    write("g(float[2] x) => (float[2] y) { a = custom.A(x)\n b = custom.B(a)\n y = Neg(b) }")
    picture = Picture(output("draw model.onnx --input a=float32 --output b"))
    assert picture.nodes == ["Placeholder | a", "custom::B (missing) | b"]


@needs_dot
def test_draw_marks_an_op_of_a_saved_model(saved_model):
    assert Picture(output(f"draw {saved_model} --signature rare")).marked == ["Zeta (missing)"]


def test_loading_names_the_node_that_lost_a_rank():
    write("""
        g(float[N, 2] x) => (float[N, 2] y) {
            guilty = custom.Vague(x)
            b = Relu(guilty)
            y = MaxPool<kernel_shape = [1]>(b)
        }""")
    of.register_op("Vague").input("x: float").output("y: float")
    assert "Vague (node 'guilty/Vague') lost it" in error("convert model.onnx a.pb")


def add_bias(x):
    return of.ops.bias_add(x, X[0], data_format="NCHW")


@pytest.mark.parametrize(
    "then",
    [of.ops.relu, add_bias, lambda x: of.cond(True, add_bias, of.ops.neg, x)],
    ids=["output", "exporter", "exporter in a branch"],
)
def test_saving_names_the_node_that_lost_a_rank(then):
    with of.Graph() as graph:
        then(of.ops.squeeze(of.placeholder("float32", [None, None]), name="guilty"))
    with pytest.raises(of.FormatError, match=r"Squeeze \(node 'guilty'\) lost it"):
        of.save_graph(graph, "a.onnx")


def test_the_remedy_for_an_input_without_a_rank_works():
    with of.Graph() as graph:
        of.ops.neg(of.placeholder("float32", name="x"), name="y")
    of.save_graph(graph, "a.pb")
    assert "--input 'NAME=float32[?, ...]'" in error("convert a.pb a.onnx")
    output("convert a.pb a.onnx --input 'x=float32[?, 2]'")
    np.testing.assert_array_equal(runtime("a.onnx").run(["y"], {"x": X}), [-X])
