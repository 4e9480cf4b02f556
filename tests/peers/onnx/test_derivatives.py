"""Residuals, and the nodes that run gradient kernels and jvp kernels."""

import numpy as np
import onnx
import pytest
from onnx import inliner
from onnx.reference import ReferenceEvaluator

import opforge as of
from declaring import raises
from formats.derived_graphs import (
    CHANGES,
    DECLARATIONS,
    FEEDS,
    ORDERS,
    X,
    cube,
    forward,
    graph_of,
    result_of,
    reverse,
    stacked,
)
from onnx_models import runtime
from opforge.formats.onnx import exporter, reference_ops


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def evaluate(path, registry):
    model = inliner.inline_local_functions(onnx.load(path))
    return ReferenceEvaluator(model, new_ops=reference_ops(model, registry)).run(None, FEEDS)


@pytest.mark.parametrize("declaration", DECLARATIONS, ids=str)
@pytest.mark.parametrize(
    ("order", "size"),
    [*((order, 3) for order in ORDERS), ("Cube>Gradient", None), ("Cube>Jvp", None)],
)
def test_every_mode_and_order_comes_back(path, order, declaration, size):
    (op, registry), (derive, expected) = cube(**declaration), ORDERS[order]
    of.save_graph(graph_of(derive(op), size), path, outputs="result")
    np.testing.assert_allclose(result_of(of.load_graph(path, registry=registry)), expected)
    np.testing.assert_allclose(evaluate(path, registry), [expected])


@pytest.mark.parametrize(("before", "after"), [((), "ab"), ("ab", ())])
@pytest.mark.parametrize("order", ORDERS)
def test_an_op_may_gain_or_lose_its_last_optional_inputs(path, order, before, after):
    derive, expected = ORDERS[order]
    of.save_graph(graph_of(derive(stacked(*before)[0]), 3), path, outputs="result")
    graph = of.load_graph(path, registry=stacked(*after)[1])
    np.testing.assert_allclose(result_of(graph), expected)


@pytest.mark.parametrize(("before", "after", "message"), CHANGES)
@pytest.mark.parametrize("derive", [reverse, forward])
def test_a_change_in_what_is_kept_refuses_only_derivatives(path, derive, before, after, message):
    op, registry = cube(**before, has_decomposition=False)[0], cube(**after)[1]
    of.save_graph(graph_of(op), path)
    np.testing.assert_allclose(result_of(of.load_graph(path, registry=registry)), X**3)
    of.save_graph(graph_of(derive(op)), path, outputs="result")
    with raises(of.FormatError, "it was saved when Cube", message):
        of.load_graph(path, registry=registry)
    with raises(of.FormatError, "it was saved when Cube", message):
        evaluate(path, registry)


def test_the_forward_part_of_a_refused_file_loads(path):
    of.save_graph(graph_of(reverse(cube(residuals="a")[0])), path, outputs="result")
    graph = of.load_graph(path, registry=cube(saves=["x"])[1], outputs=["Cube"])
    np.testing.assert_allclose(of.Session(graph).run("Cube", FEEDS), X**3)


@pytest.mark.parametrize("has_decomposition", [True, False])
def test_a_residual_is_an_output_only_on_request(path, has_decomposition):
    op, registry = cube(residuals=["square"], has_decomposition=has_decomposition)
    with of.Graph() as graph:
        node = op(of.placeholder("float32", [3], "x"), name="y").node
    for outputs in None, node:
        of.save_graph(graph, path, outputs=outputs)
        model = onnx.load(path)
        assert [info.name for info in model.graph.output] == model.graph.node[0].output == ["y"]
        assert bool(model.functions) == has_decomposition
    of.save_graph(graph, path, outputs="y:1")
    np.testing.assert_allclose(evaluate(path, registry), [X * X])


def ramp():
    op = of.register_op("Ramp").input("x: float[n]").output("y: float[n]")
    op.residual("mask: bool[n]").saves()
    op.gradient(lambda ctx, dy: dy * of.ops.cast(ctx.residuals[0], "float32"))
    return op


def test_a_decomposition_that_gives_its_residuals_needs_no_python(path):
    op = ramp()
    op.decomposition(lambda x: (of.ops.relu(x), x > 0))
    for function, expected in (op, [0.5, 0, 2]), (reverse(op), [1, 0, 1]):
        of.save_graph(graph_of(function), path, outputs="result")
        assert runtime(path).run(None, FEEDS)[0].tolist() == expected


def test_an_exporter_may_stop_before_the_residuals(path):
    op = ramp()
    exporter(op)(lambda onnx, x: onnx.Relu(x))
    of.save_graph(graph_of(op), path)
    assert runtime(path).run(None, FEEDS)[0].tolist() == [0.5, 0, 2]
    with raises(of.FormatError, "'Ramp:1'", "has no counterpart in ONNX"):
        of.save_graph(graph_of(reverse(op)), path, outputs="result")
    exporter(op, replace=True)(lambda onnx, x: (onnx.Relu(x), onnx.Greater(x, np.float32(0))))
    of.save_graph(graph_of(reverse(op)), path, outputs="result")
    assert runtime(path).run(None, FEEDS)[0].tolist() == [1, 0, 1]


def test_a_residual_that_is_a_handle_is_refused_if_it_is_read(path):
    op = of.register_op("Square").input("x: float[n]").output("y: float[n]")
    op.residual("slope: resource").kernel(lambda x: (x * x, of.Handle(2 * x)))
    op.gradient_kernel(lambda ctx, dy: dy * ctx.residuals[0].value)
    of.save_graph(graph_of(op), path)
    np.testing.assert_allclose(result_of(of.load_graph(path)), X * X)
    with raises(of.FormatError, "Square's residual slope is a Handle"):
        of.save_graph(graph_of(reverse(op)), path)
