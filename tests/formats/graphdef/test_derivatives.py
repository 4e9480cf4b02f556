"""Residuals, and the nodes that run gradient kernels and jvp kernels."""

import numpy as np
import pytest
from click.testing import CliRunner

import opforge as of
from declaring import raises
from formats.derived_graphs import (
    CHANGES,
    DECLARATIONS,
    ORDERS,
    X,
    cube,
    forward,
    graph_of,
    result_of,
    reverse,
    stacked,
)
from opforge.cli import main
from opforge.formats.files import summarize


@pytest.mark.parametrize("size", [None, 3])
@pytest.mark.parametrize("declaration", DECLARATIONS, ids=str)
@pytest.mark.parametrize("order", ORDERS)
def test_every_mode_and_order_comes_back(reload, order, declaration, size):
    (op, registry), (derive, expected) = cube(**declaration), ORDERS[order]
    graph = reload(graph_of(derive(op), size), registry=registry)
    assert " " in order or order in {node.op.name for node in graph}
    np.testing.assert_allclose(result_of(graph), expected)


@pytest.mark.parametrize(("before", "after"), [((), "ab"), ("ab", ()), ("a", "ab")])
@pytest.mark.parametrize("order", ORDERS)
def test_an_op_may_gain_or_lose_its_last_optional_inputs(path, order, before, after):
    derive, expected = ORDERS[order]
    of.save_graph(graph_of(derive(stacked(*before)[0])), path)
    graph = of.load_graph(path, registry=stacked(*after)[1])
    np.testing.assert_allclose(result_of(graph), expected)


@pytest.mark.parametrize(("before", "after", "message"), CHANGES)
@pytest.mark.parametrize("derive", [reverse, forward])
def test_a_change_in_what_is_kept_refuses_only_derivatives(path, derive, before, after, message):
    op, registry = cube(**before)[0], cube(**after)[1]
    of.save_graph(graph_of(op), path)
    np.testing.assert_allclose(result_of(of.load_graph(path, registry=registry)), X**3)
    of.save_graph(graph_of(derive(op)), path)
    with raises(of.FormatError, "(node '", "it was saved when Cube", message):
        of.load_graph(path, registry=registry)


def test_the_forward_part_of_a_refused_file_loads(path):
    of.save_graph(graph_of(reverse(cube(residuals="a")[0])), path)
    graph = of.load_graph(path, registry=cube(saves=["x"])[1], outputs=["Cube"])
    np.testing.assert_allclose(of.Session(graph).run("Cube", {"x": X}), X**3)


def test_to_name_every_value_is_no_change(path):
    of.save_graph(graph_of(reverse(cube()[0])), path)
    graph = of.load_graph(path, registry=cube(saves=["x", "y"])[1])
    np.testing.assert_allclose(result_of(graph), 3 * X**2)


@pytest.mark.parametrize(
    ("declaration", "derive", "version"),
    [
        ({"saves": ["x"], "residuals": "a"}, lambda op: op, 1),
        ({"residuals": "a"}, reverse, 1),
        ({"saves": ["x"]}, reverse, 2),
    ],
)
def test_only_an_outline_needs_version_2(path, declaration, derive, version):
    op, registry = cube(**declaration)
    of.save_graph(graph_of(derive(op), 3), path)
    assert f"opforge format {version}" in summarize(path, registry).format


def test_a_missing_kernel_is_named(path):
    of.save_graph(graph_of(forward(cube()[0])), path)
    registry = of.Registry()
    of.register_op("Cube", registry=registry).input("x: float[n]").output("y: float[n]")
    with raises(of.FormatError, "Cube>Jvp", "It comes with its op's jvp_kernel"):
        of.load_graph(path, registry=registry)


def test_a_residual_is_an_output_only_on_request(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    op = of.register_op("Twice").input("x: float[n]").output("y: float[n]").residual("r: bool[n]")
    op.kernel(lambda x: (2 * x, x > 0))
    with of.Graph() as graph:
        op(of.placeholder("float32", [3], "x"), name="y")
    of.save_graph(graph, "model.pb")
    np.save("x.npy", X)
    assert [output.name for output in summarize("model.pb").outputs] == ["y"]
    command = ["run", "model.pb", "--feed", "x=x.npy"]
    assert CliRunner().invoke(main, command).stdout == "y: float32[3]\n[ 1. -2.  4.]\n"
    assert "y:1: bool[3]" in CliRunner().invoke(main, [*command, "--fetch", "y:1"]).stdout
    with raises(of.ValidationError, "the file has bool"):
        of.load_graph("model.pb", inputs={"y:1": "float32"})


def test_a_residual_that_has_moved_is_not_read(path):
    of.save_graph(graph_of(lambda x: cube(residuals="ab")[0](x).node.outputs[1]), path)
    result = result_of(of.load_graph(path, registry=cube(residuals="abc")[1]))
    np.testing.assert_allclose(result, X * X)
    with raises(of.FormatError, "Cube (node 'Cube')", "it now has ('b', 'a')"):
        of.load_graph(path, registry=cube(residuals="ba")[1])
    registry = of.Registry()
    wider = of.register_op("Cube", registry=registry).input("x: float[n]").output("y: float[n]")
    wider.output("z: float[n]").residual("a: float[n]").residual("b: float[n]")
    with raises(of.FormatError, "had 1 output before its residuals"):
        of.load_graph(path, registry=registry)


@pytest.mark.parametrize("kind", ["bool[n]", "float[n]"])
def test_a_rule_that_reads_a_residual(reload, kind):
    registry = of.Registry()
    op = of.register_op("Ramp", registry=registry).input("x: float[n]").output("y: float[n]")
    op.residual(f"mask: {kind}").saves()
    op.kernel(lambda x: (np.maximum(x, 0), (x > 0).astype(bool if "bool" in kind else x.dtype)))
    op.gradient(lambda ctx, dy: dy * of.ops.cast(ctx.residuals[0], "float32"))
    for derive in reverse, forward:
        assert result_of(reload(graph_of(derive(op)), registry=registry)).tolist() == [1, 0, 1]


def test_a_residual_that_is_a_handle(reload):
    registry = of.Registry()
    op = of.register_op("Square", registry=registry).input("x: float[n]").output("y: float[n]")
    op.residual("slope: resource").saves().kernel(lambda x: (x * x, of.Handle(2 * x)))
    op.gradient_kernel(lambda ctx, dy: dy * ctx.residuals[0].value)
    np.testing.assert_allclose(result_of(reload(graph_of(reverse(op)), registry=registry)), 2 * X)
