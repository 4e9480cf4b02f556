"""An error about an unknown rank names the node that lost it."""

import pickle

import pytest

import opforge as of
from opforge import ops


def cause(value):
    with pytest.raises(of.ValidationError, match="a rank is needed") as caught:
        len(value.shape)
    return str(caught.value)


@pytest.fixture
def x():
    with of.Graph():
        yield of.placeholder("float32", [None, 1], name="x")


def test_a_standard_op_far_upstream(x):
    y = ops.squeeze(x, name="guilty")
    for _ in range(2000):
        y = x + y
    assert "Squeeze (node 'guilty') lost it" in cause(y)
    assert "of.ops.ensure_shape" in cause(y)


def test_a_users_op_needs_a_shape_in_its_declaration(x):
    vague = of.register_op("Vague").input("x: float").output("y: float")
    message = cause(ops.relu(vague(x, name="guilty")))
    assert "Vague (node 'guilty') lost it. Give its declaration at " in message
    assert "test_unknown_ranks.py" in message


def test_a_placeholder(x):
    message = cause(x * ops.squeeze(of.placeholder("float32", name="z")))
    assert "Placeholder (node 'z') has none" in message
    assert "inputs={'z': ('float32', [None, ...])}" in message


def test_a_rank_that_was_restored_is_not_blamed(x):
    y = ops.ensure_shape(ops.squeeze(x, name="cured"), [None])
    assert "'guilty'" in cause(ops.squeeze(y, name="guilty"))


def test_inside_a_function(x):
    squeezing = of.trace(lambda x: -ops.squeeze(x, name="guilty"), ("float32", [None, 1]))
    assert "Squeeze (node 'guilty') lost it" in cause(squeezing(x))


def test_branches_of_different_ranks(x):
    y = of.cond(x[0, 0] > 0, lambda: x, lambda: x[0], fixed_shapes=False)
    assert f"{y.node.op.name} (node {y.node.name!r}) lost it" in cause(y)


def test_in_a_loaded_or_pickled_graph(x, tmp_path):
    ops.neg(ops.squeeze(x, name="guilty"), name="y")
    of.save_graph(x.graph, tmp_path / "a.pb")
    for graph in of.load_graph(tmp_path / "a.pb"), pickle.loads(pickle.dumps(x.graph)):
        assert "'guilty'" in cause(graph.value("y"))


def test_it_is_otherwise_an_ordinary_unknown_shape(x):
    shape = ops.squeeze(x).shape
    assert (shape, repr(shape)) == (of.Shape(None), "Shape(None)")
    assert type(pickle.loads(pickle.dumps(shape))) is of.Shape
    assert type(of.placeholder("float32", shape).node.attrs["shape"]) is of.Shape


def test_a_parameter_is_not_blamed_for_its_argument(x):
    y, causes = ops.squeeze(x, name="guilty"), []

    def branch(operand):
        causes.extend([cause(operand), cause(-y)])
        return operand

    of.cond(x[0, 0] > 0, branch, branch, y)
    causes.append(cause(of.placeholder("float32", y.shape)))
    assert ["Squeeze (node 'guilty')" in text for text in causes] == [True] * 5


def test_a_gradient_from_an_array_api_kernel(x):
    op = of.register_op("Flipped").input("x: float[...]").output("y: float[...]")
    op.kernel(lambda x, *, xp: xp.flip(x), library="array_api")
    y = ops.squeeze(x, name="guilty")
    with pytest.raises(of.ValidationError, match=r"Squeeze \(node 'guilty'\) lost it"):
        of.gradients(op(y), [y])
