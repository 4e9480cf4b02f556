"""What a kernel can do with sizes that are unknown, and which nodes it makes."""

import numpy as np
import pytest

import array_api_cases as table
import array_api_checks as checks
import opforge as of
from opforge_ops.array_api import NAMESPACE as xp


def traced(case, shape):
    with of.Graph() as graph:
        [[y]] = checks.evaluate_raw([case], xp, {"x": of.placeholder("float32", shape, "x")})
    return graph, y


@pytest.mark.parametrize(("case", "dims"), table.STATIC_SHAPES.items())
def test_known_sizes_stay_known(case, dims):
    assert traced(case, [None, 3, 4])[1].shape.dims == dims


@pytest.mark.parametrize("case", table.GUESSES)
def test_what_is_unknown_is_never_guessed(case):
    with pytest.raises(of.ValidationError, match="unknown while tracing"):
        traced(case, [None, 3])


@pytest.mark.parametrize("case", ["x.shape", "x.ndim", "x @ x", "xp.flip(x)"])
def test_an_unknown_rank_is_named(case):
    with pytest.raises(of.ValidationError, match="needs the rank of an array"):
        traced(case, None)


def test_much_needs_no_rank():
    graph, y = traced("xp.full_like(x, 2.0) * xp.mean(x, axis=-1, keepdims=True) + xp.sum(x)", None)
    assert of.Session(graph).run(y, {"x": [[1.0, 3.0]]}).tolist() == [[8, 8]]


def test_a_batch_may_be_empty():
    graph, y = traced("xp.reshape(x, (x.shape[0], -1))", [None, 3, 4])
    assert of.Session(graph).run(y, {"x": np.zeros((0, 3, 4), "float32")}).shape == (0, 12)


def test_a_formula_is_the_ops_that_a_person_would_write():
    case = "x / xp.sqrt(xp.sum(x * x, axis=-1, keepdims=True) / x.shape[-1] + 1e-6)"
    names = [node.op.name for node in traced(case, [None, 8])[0].nodes if node.inputs]
    assert names == ["Mul", "Sum", "RealDiv", "AddV2", "Sqrt", "RealDiv"]


def test_the_optimiser_fuses_a_formula():
    mean, variance = (f"xp.{name}(x, axis=-1, keepdims=True)" for name in ("mean", "var"))
    graph, y = traced(f"(x - {mean}) / xp.sqrt({variance} + 1e-5)", [None, 8])
    assert "LayerNorm" in str(of.Session(graph).explain(y, ["x"]))
