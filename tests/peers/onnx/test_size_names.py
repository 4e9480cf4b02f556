"""The names of sizes, which ONNX calls dim_params."""

import numpy as np
import onnx
import pytest

import opforge as of
from declaring import raises
from onnx_models import load, parse, runtime


def sizes(infos):
    dims = {info.name: info.type.tensor_type.shape.dim for info in infos}
    return {name: [d.dim_param or d.dim_value or None for d in dims[name]] for name in dims}


def saved(graph, folder):
    of.save_graph(graph, folder / "saved.onnx")
    return onnx.load(folder / "saved.onnx").graph


def test_names_are_saved_and_loaded(tmp_path):
    op = of.register_op("Pick").input("x: float[n, d]").output("v: float[n, _k]")
    with of.Graph() as graph:
        op(of.placeholder("float32", ["batch", None], "x"), name="y")
    model = saved(graph, tmp_path)
    assert sizes(model.input) == {"x": ["batch", None]}
    assert sizes(model.output) == {"y": ["batch", "y:size_k"]}
    assert of.load_graph(tmp_path / "saved.onnx").value("y").shape.named_dims == (
        "batch",
        "y:size_k",
    )


@pytest.mark.parametrize(
    ("output", "node", "expected"),
    [
        ("int64[2, found]", "NonZero(x)", [2, "found"]),
        ("float[stale, wide]", "Neg(x)", ["batch", 3]),
        ("int64[a, b, c]", "NonZero(x)", [2, None]),
    ],
)
def test_an_output_keeps_its_names_unless_inference_knows_better(tmp_path, output, node, expected):
    graph = load(parse(f"g (float[batch, 3] x) => ({output} y) {{ y = {node} }}"), tmp_path)
    of.save_graph(graph, tmp_path / "between.pb")
    model = saved(of.load_graph(tmp_path / "between.pb"), tmp_path)
    assert sizes([*model.input, *model.output]) == {"x": ["batch", 3], "y": expected}


def test_a_value_info_names_the_sizes_of_a_value_without_a_rank(tmp_path):
    of.register_op("Vague").input("x: float").output("y: float")
    model = parse("g (float[n] x) => (float[?] y) <float[m] a> { a = custom.Vague(x) y = Neg(a) }")
    model = saved(load(model, tmp_path), tmp_path)
    assert list(sizes([*model.value_info, *model.output]).values()) == [["m"], ["m"]]


def test_names_that_onnx_makes_up_are_not_saved(tmp_path):
    with of.Graph() as graph:
        x = of.placeholder("float32", ["batch", None], "x")
        op = of.register_op("Vague").input("x: float").output("y: float")
        op.decomposition(lambda x: of.ops.concat_v2([x, x], 1))
        op(x, name="y")
    assert sizes(saved(graph, tmp_path).output) == {"y": ["batch", None]}


def adder(name):
    model = parse("g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    for info in *model.graph.input, *model.graph.output:
        info.type.tensor_type.shape.dim[0].dim_param = name
    return model


FEEDS = {"a": np.float32([1, 2]), "b": np.float32([1])}


def test_feeds_must_agree_on_a_name_unless_a_cut_drops_it(tmp_path):
    with raises(of.ValidationError, "'batch' is 2"):
        of.Session(load(adder("batch"), tmp_path)).run("y", FEEDS)
    with raises(of.ValidationError, "'batch' is 2"):
        of.Session(load(adder("batch"), tmp_path, inputs={"b": "float32"})).run("y", FEEDS)
    graph = load(adder("batch"), tmp_path, inputs={"b": ("float32", [None])})
    assert of.Session(graph).run("y", FEEDS).tolist() == [2, 3]
    graph = load(adder("batch"), tmp_path, inputs={"a": ("float32", [None])})
    assert of.Session(graph).run("y", FEEDS).tolist() == [2, 3]


@pytest.mark.parametrize(
    "name",
    ["", "?", "*", "-1", "8", "None", "unk", "UNKNOWN", "<unk>", "dynamic", "a\n", "n" * 201],
)
def test_a_word_for_unknown_is_no_name(tmp_path, name):
    graph = load(adder(name), tmp_path)
    assert graph.value("a").shape.named_dims == (None,)
    assert of.Session(graph).run("y", FEEDS).tolist() == [2, 3]


@pytest.mark.parametrize("total", [lambda y: y, lambda y: of.ops.sum(y, [0, 1])])
def test_a_gradient_knows_that_sizes_of_one_name_do_not_broadcast(total, tmp_path):
    with of.Graph() as graph:
        x = of.placeholder("float32", ["n", "m"], "x")
        of.ops.identity(of.gradients(total(x * x + x), x), name="d")
    of.save_graph(graph, tmp_path / "m.onnx", outputs=["d"])
    (found,) = runtime(tmp_path / "m.onnx").run(None, {"x": np.float32([[1, 2, 3]])})
    assert found.tolist() == [[3, 5, 7]]
