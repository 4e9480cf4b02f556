import subprocess
import sys

import cloudpickle
import numpy as np
import pytest

import opforge as of

X = np.array([[3.0, 4.0], [1.0, -1.0]])
W = np.array([2.0, 0.5])


def formula(x, w, eps=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * w


def numerical_gradient(function, x, step=1e-6):
    shifts = step * np.eye(x.size).reshape(-1, *x.shape)
    slopes = [(function(x + d).sum() - function(x - d).sum()) / (2 * step) for d in shifts]
    return np.reshape(slopes, x.shape)


def unary(name="Unary"):
    return of.register_op(name).attr("T: {float, double}").input("x: T[...]").output("y: T[...]")


@pytest.fixture
def rms_norm():
    op = (
        of.register_op("RmsNorm")
        .attr("T: {float, double}")
        .attr("eps: float > 0 = 1e-6")
        .input("x: T[..., d]")
        .input("w: T[d]")
        .output("y: T[..., d]")
    )

    @op.decomposition
    def _(x, w, *, eps):
        return x * of.ops.rsqrt(of.ops.mean(x * x, -1, keep_dims=True) + eps) * w

    return op


def test_serves_as_the_kernel(rms_norm):
    result = rms_norm(X, W, eps=0.5)
    assert type(result) is np.ndarray
    np.testing.assert_allclose(result, formula(X, W, 0.5))


def test_stays_one_node_in_a_graph(rms_norm):
    with of.Graph() as graph:
        y = rms_norm(of.placeholder("double", [None, 2], "x"), W)
        result = of.Session().run(y, {"x": X})
    assert [node.op.name for node in graph] == ["Placeholder", "Const", "RmsNorm"]
    np.testing.assert_allclose(result, formula(X, W))


def test_a_kernel_wins_where_it_fits():
    op = unary()
    op.decomposition(lambda x: x + 1)
    assert op(np.float32(1)) == 2
    op.kernel(lambda x: x * 10, T="float")
    assert (op(np.float32(1)), op(np.float64(1))) == (10, 2)


def test_does_not_hide_a_missing_label_or_a_tie():
    op = unary().attr("k: int = 0")
    op.decomposition(lambda x: x)
    with pytest.raises(of.DispatchError, match="label 'fast'"):
        op.using("fast")(X)
    op.kernel(lambda x: x, T="double")
    op.kernel(lambda x: x, k=0)
    with pytest.raises(of.DispatchError, match="equally well"):
        op(X)


def test_a_new_decomposition_replaces_the_old_in_calls_and_sessions():
    op = unary()
    op.decomposition(lambda x: x + 1)
    with of.Graph() as graph:
        y = op(np.float64(1))
    session = of.Session(graph)
    assert op(np.array(1.0)) == session.run(y) == 2
    op.decomposition(lambda x: x + 2)
    assert op(np.array(1.0)) == session.run(y) == 3


def test_serves_as_the_gradient_eagerly_and_in_a_graph(rms_norm):
    expected = (
        numerical_gradient(lambda x: formula(x, W), X),
        numerical_gradient(lambda w: formula(X, w), W),
    )
    with of.Graph() as graph:
        x, w = of.placeholder("double", [None, 2]), of.placeholder("double")
        gradients = of.gradients(rms_norm(x, w), [x, w])
    for found in of.grad(rms_norm, (0, 1))(X, W), of.Session(graph).run(gradients, {x: X, w: W}):
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-7)


def test_differentiates_twice_and_through_another_decomposition():
    square, cube = unary("Square"), unary("Cube")
    square.decomposition(lambda x: x * x)
    cube.decomposition(lambda x: square(x) * x)
    assert of.grad(of.grad(cube))(np.float64(2)) == 12


def test_a_gradient_of_the_ops_own_wins():
    op = unary()
    op.decomposition(lambda x: x * x)
    op.gradient_kernel(lambda ctx, dy: dy * 7)
    assert of.grad(op)(np.float64(2)) == 7


def test_lists_several_outputs_and_unused_inputs():
    op = (
        of.register_op("FirstAndSum")
        .attr("N: int")
        .input("xs: N * double")
        .input("unused: double")
        .output("first: double")
        .output("total: double")
    )
    op.decomposition(lambda xs, unused: (xs[0], of.ops.add_n(xs)))
    dxs, dunused = of.grad(lambda xs, u: of.ops.add_n(list(op(xs, u))), (0, 1))([W, W], W)
    assert [d.tolist() for d in (*dxs, dunused)] == [[2, 2], [1, 1], [0, 0]]


def test_wrong_results_are_reported():
    op = unary()
    op.decomposition(lambda x: of.ops.cast(x, "float"))
    with pytest.raises(of.KernelError, match="returned float32 for output y"):
        op(X)
    op.kernel(lambda x: x)
    with pytest.raises(of.ValidationError, match=r"Unary: decomposition .* returned float32"):
        of.grad(op)(X)


def test_bad_registrations_are_refused():
    with pytest.raises(of.RegistrationError, match="'esp', which is not an attr"):
        unary().decomposition(lambda x, *, esp: x)
    with pytest.raises(of.RegistrationError, match="Ref input"):
        of.register_op("Writes").input("x: Ref(float)").decomposition(lambda x: None)
    op = unary()
    exec("op.decomposition(lambda x: x)", {"op": op, "__name__": "elsewhere"})
    with pytest.raises(of.RegistrationError, match="replace=True"):
        op.decomposition(lambda x: -x)
    op.decomposition(replace=True)(lambda x: -x)
    assert op(np.float64(1)) == -1


def test_travels_with_a_pickled_op(rms_norm):
    code = "import pickle, sys; print(*pickle.load(sys.stdin.buffer)([3., 3.], [1., 2.], 7).data)"
    process = subprocess.run(
        [sys.executable, "-c", code], input=cloudpickle.dumps(rms_norm), capture_output=True
    )
    assert process.stdout.split() == [b"0.75", b"1.5"], process.stderr


def test_a_decomposition_that_calls_itself_says_so_once():
    op = of.register_op("Endless").input("x: float[...]").output("y: float[...]")
    op.decomposition(lambda x: op(x))
    with pytest.raises(of.KernelError, match="call each other without end") as caught:
        op(np.float32([1]))
    assert "KernelError" not in str(caught.value)
