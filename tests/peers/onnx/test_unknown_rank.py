"""Ops along an axis take a value of unknown rank, such as the result of a pasted starter."""

import numpy as np
import pytest

import opforge as of
from onnx_models import assert_same, load, parse, runtime
from opforge.formats.onnx import Backend


@pytest.mark.parametrize("axis", [1, 2, -2, -1])
@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (11, "y = Softmax<axis = {}>(x)"),
        (11, "y = LogSoftmax<axis = {}>(x)"),
        (13, "y = Softmax<axis = {}>(x)"),
        (17, "y = LayerNormalization<axis = {}>(x, w)"),
        (17, "y, i = TopK<axis = {}>(x, k)"),
    ],
)
def test_along_an_axis(opset, node, axis):
    text = "g (float[] x, float[] w) => (float[] y) <int64[1] k = {2}> {" + node.format(axis) + "}"
    model, x = parse(text, opset), np.random.default_rng(0).normal(size=(2, 3, 4)).astype("f")
    feeds = {"x": x, "w": x[(0,) * (axis % 3)]}
    assert_same(Backend.run_model(model, feeds), runtime(model).run(None, feeds))


@pytest.mark.parametrize("axis", [2, -3])
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_an_axis_that_proves_out_of_range(op, opset, axis):
    model = parse(f"g (float[] x) => (float[] y) {{ y = {op}<axis = {axis}>(x) }}", opset)
    with pytest.raises(of.OpForgeError, match=f"axis {axis} is out of range"):
        Backend.run_model(model, {"x": np.ones((2, 4), "f")})


def test_flatten_may_split_after_the_last_axis_but_no_later():
    model = parse("g (float[] x) => (float[] y) { y = Flatten<axis = 2>(x) }")
    assert Backend.run_model(model, {"x": np.ones((2, 4), "f")})[0].shape == (8, 1)
    with pytest.raises(of.OpForgeError, match="axis 2 is out of range"):
        Backend.run_model(model, {"x": np.ones(2, "f")})


def squeezing(rest, declared=""):
    """As PyTorch exports `x.squeeze(1)` for a dynamic axis."""
    return parse(f"""g (float[2, t, 4] x) => (float[2, 4] y) <int64[1] one = {{1}} {declared}> {{
        size = Shape<start = 1, end = 2>(x)
        is_one = Equal(size, one)
        s = If(is_one) <then_branch = a () => (float[2, 4] p) {{ p = Squeeze(x, one) }},
                        else_branch = b () => (float[2, t, 4] q) {{ q = Identity(x) }}>
        {rest}
    }}""")


@pytest.mark.parametrize("rest", ["y = Relu(s)", "r = Neg(s) y = Softmax(r)"])
def test_a_rank_that_varies_is_not_held_to_the_declared_one(rest, tmp_path):
    model, again = squeezing(rest), tmp_path / "again.onnx"
    graph = load(model, tmp_path)
    of.save_graph(graph, again)
    for length in 1, 3:
        feeds = {"x": np.random.default_rng(0).normal(size=(2, length, 4)).astype("f")}
        for runner in of.Session(graph), runtime(again), of.Session(of.load_graph(again)):
            assert_same(runner.run(["y"], feeds), runtime(model).run(["y"], feeds))


def test_an_op_that_needs_a_rank_gets_the_declared_one(tmp_path):
    model = squeezing("v = Unsqueeze(s, one) u = GlobalMaxPool(v) y = Add(s, u)", ", float[2, 4] s")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    session = of.Session(load(model, tmp_path))
    assert session.run("y", {"x": np.ones((2, 1, 4), "f")}).tolist() == [[[2] * 4] * 2] * 2


def test_a_declared_rank_that_fails_is_blamed_on_the_file(tmp_path):
    graph = load(parse("g (float[a, b] x) => (float[?] y) { y = Squeeze(x) }"), tmp_path)
    with pytest.raises(of.OpForgeError, match="rank_declared_in_file/y"):
        of.Session(graph).run("y", {"x": np.ones((2, 3), "f")})


def test_a_size_with_a_default_is_no_constant_when_saving(tmp_path):
    with of.Graph() as graph:
        x = of.placeholder("float32", [4], "x")
        count = of.ops.placeholder_with_default(2, [], name="count")
        y = of.ops.reshape(x, of.ops.concat_v2([[-1], of.ops.fill((count - 1)[None], 1)], 0))
        of.ops.shape(y, name="shape")
    of.save_graph(graph, tmp_path / "m.onnx")
    feeds = {"x": np.zeros(4, np.float32), "count": np.array(3, np.int32)}
    assert runtime(tmp_path / "m.onnx").run(["shape"], feeds)[0].tolist() == [4, 1, 1]
