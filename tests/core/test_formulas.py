"""An array API kernel on opforge's own values: derivatives and fusion with no rule."""

import pickle

import cloudpickle
import numpy as np
import pytest

import opforge as of
from array_api_ops import bare_pointwise, bare_rms_norm, cube_with_rule, pointwise, rms_norm
from bridged_ops import normal, rms, rms_gradients
from declaring import declare, raises

X, W = normal(256, 8, dtype=float), normal(8, dtype=float)


def test_gradients_eagerly_and_in_a_graph_with_unknown_sizes():
    op, expected = rms_norm(), rms_gradients(X, W, np.ones_like(X))
    with of.Graph() as graph:
        x, w = of.placeholder("double", [None, None]), of.placeholder("double", [None])
        built = of.gradients(op(x, w), [x, w])
    for found in of.grad(op, (0, 1))(X, W), of.Session(graph).run(built, {x: X, w: W}):
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-12, strict=True)


def test_check_op_verifies_every_mode_with_no_note():
    report = of.check_op(pointwise(lambda x, *, xp: xp.sin(x) * x))
    assert report.notes == ()
    assert of.check_op(rms_norm()).ok


def test_it_serves_as_the_derivative_whichever_kernel_runs():
    op = pointwise(lambda x: x**3)
    op.kernel(lambda x: np.power(x, 3))
    assert of.grad(of.grad(op))(np.array(2.0)) == pytest.approx(12)
    assert of.jvp(op, [np.array(2.0)], [np.array(1.0)])[1] == pytest.approx(12)
    assert of.grad(pickle.loads(cloudpickle.dumps(op)))(np.array(2.0)) == pytest.approx(12)


@pytest.mark.parametrize("kind", ["ops", "numpy", "array_api"])
def test_a_rule_wins(kind):
    assert of.grad(cube_with_rule(kind))(np.array(2.0)) == 14


def test_an_array_api_gradient_kernel_has_a_derivative_of_its_own():
    op = bare_pointwise().saves("y")
    op.kernel(lambda x: np.exp(x))
    op.gradient_kernel(lambda ctx, dy, xp: xp.multiply(dy, ctx.outputs[0]), library="array_api")
    assert of.grad(of.grad(op))(np.array(1.0)) == pytest.approx(np.e)
    assert of.check_op(op).notes == ()


def test_but_not_through_a_float_residual():
    op = bare_pointwise().residual("slope: T[...]")
    op.kernel(lambda x: (np.sin(x), np.cos(x)))
    op.gradient_kernel(lambda ctx, dy: dy * ctx.residuals[0], library="array_api")
    assert of.grad(op)(np.array(0.0)) == 1
    with raises(of.DispatchError, "To differentiate My twice"):
        of.grad(of.grad(op))(np.array(1.0))


def test_a_stateful_kernel_is_not_run_again_for_a_gradient():
    op = bare_pointwise().stateful()
    op.kernel(lambda x: x * np.random.default_rng().random(), library="array_api")
    with raises(of.DispatchError, "has no gradient"):
        of.grad(op)(X)


def test_a_kernel_for_other_types_gives_no_gradient():
    op = bare_pointwise()
    op.kernel(lambda x: x * 2)
    op.kernel(lambda x: x * 2, library="array_api", T="float")
    with raises(of.DispatchError, "has no gradient"):
        of.grad(op)(X)


def test_what_the_namespace_lacks_is_refused_by_name_unless_there_is_a_decomposition():
    op = pointwise(lambda x, xp: xp.real(xp.fft.ifft(xp.fft.fft(x))) * 2)
    with raises(of.ValidationError, "My", "fft"):
        of.grad(op)(W)
    op.decomposition(lambda x: x * 2)
    assert of.grad(op)(W).tolist() == [2] * 8


def test_an_axis_arrives_as_an_ndarray():
    op = declare(inputs=["x: double", "axis: int32[]"], outputs=["y: double"])
    op.shape_fn(
        lambda x, axis, *, axis_value: None if axis_value is None else x.reduce([axis_value])
    )
    op.kernel(lambda x, axis, xp: xp.sum(x * x, axis=axis.item()), library="array_api")
    np.testing.assert_allclose(of.grad(op)(X, 1), 2 * X)


def plan_of(op, x_shape, w_shape, **options):
    with of.Graph() as graph:
        x, w = of.placeholder("double", x_shape, "x"), of.placeholder("double", w_shape, "w")
        op(x, w, name="y")
    session = of.Session(graph, **options)
    np.testing.assert_allclose(session.run("y", {"x": X, "w": W}), rms(X, W))
    return session


@pytest.mark.parametrize(
    "shapes", [([256, 8], [8]), ([None, 8], [8]), (["n", "d"], ["d"])], ids=str
)
def test_the_optimiser_fuses_its_parts(shapes):
    plan = plan_of(rms_norm(), *shapes).explain("y")
    assert "RmsNorm(" not in plan
    assert "Elementwise(" in plan
    assert "RmsNorm(" in plan_of(rms_norm(), *shapes, without="array_api").explain("y")


def test_a_node_stays_whole_where_a_feed_could_break_its_pattern():
    session = plan_of(rms_norm(), [None, None], [None])
    with raises(of.ValidationError, "d is 8 in x but 1 in w"):
        session.run("y", {"x": X, "w": W[:1]})


def test_a_node_stays_whole_if_another_kernel_runs_it_or_its_own_cannot_be_traced():
    op = rms_norm()
    op.kernel(lambda x, w: rms(x, w))
    assert "RmsNorm(" in plan_of(op, [256, 8], [8]).explain("y")
    op = bare_rms_norm()
    op.kernel(lambda x, w, xp: rms(x, w) if xp.all(xp.isfinite(x)) else x, library="array_api")
    assert "RmsNorm(" in plan_of(op, [256, 8], [8]).explain("y")


def test_a_node_stays_whole_where_a_feed_could_show_a_wrong_shape():
    with of.Graph() as graph:
        x = of.placeholder("double", [None, 8])
        y = pointwise(lambda x: x[:1])(x) + x
    with raises(of.KernelError, "returned shape [1, 8] for output y"):
        of.Session(graph).run(y, {x: X})


def test_a_method_of_ndarrays_is_refused_with_the_function_to_use():
    with raises(of.ValidationError, "My", "no .sum. Write xp.sum(x, ...)"):
        of.grad(pointwise(lambda x: x * x.sum()))(X)
