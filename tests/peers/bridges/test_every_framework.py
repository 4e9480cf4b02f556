"""What holds in PyTorch, JAX and TensorFlow alike, eager and compiled."""

import re

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bridged_ops
import opforge as of
from bridged_ops import normal, pointwise, rms, rms_gradients, rms_norm
from declaring import declare, raises
from framework_modes import MODES
from opforge.defs.values import fingerprint

X, W = normal(3, 4), normal(4)
either_gradient = pytest.mark.parametrize("gradient", ["kernel", "ops"])


@pytest.fixture(params=MODES)
def mode(request):
    return MODES[request.param]


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=2e-5, atol=2e-6)


def assert_fails_as_on_arrays(mode, function, *arrays):
    """Eagerly the error is the same. A compiler may wrap it, but its message survives."""
    with pytest.raises(of.OpForgeError) as expected:
        function(*arrays)
    with pytest.raises(Exception, match=re.escape(str(expected.value).splitlines()[0])) as found:
        mode.run(function, *arrays)
    if not mode.is_compiled:
        assert (found.type, str(found.value)) == (expected.type, str(expected.value))


def test_the_handle_and_the_native_callable_give_the_kernels_values(mode):
    op = rms_norm()
    for function in (op, mode.native(op)):
        y = mode.run(lambda x, w, function=function: function(x, w, eps=0.5), X, W)
        assert y.dtype == np.float32
        assert_close(y, rms(X, W, 0.5))


def test_the_handle_itself_can_be_compiled(mode):
    assert_close(mode.run(rms_norm(), X, W), rms(X, W))


def test_the_native_callable_takes_plain_data(mode):
    native = mode.native(rms_norm())
    assert_close(mode.run(lambda: native(X, [1, 2, 3, 4])), rms(X, np.arange(1, 5)))


@either_gradient
def test_gradients(mode, gradient):
    op = rms_norm(gradient)
    found = mode.gradients(lambda x, w: op(x, w, eps=0.5) * 2, X, W)
    for actual, expected in zip(found, rms_gradients(X, W, np.full_like(X, 2), 0.5), strict=True):
        assert_close(actual, expected)


def test_a_decomposition_is_the_kernel_and_the_gradient(mode):
    op = declare(inputs=["x: float[...]"], outputs=["y: float[...]"])
    op.decomposition(lambda x: x * x * x)
    assert_close(mode.run(op, X), X**3)
    assert_close(mode.gradients(op, X)[0], 3 * X**2)


def test_a_broadcast_input_gets_a_gradient_of_its_own_shape(mode):
    dx, dw = mode.gradients(lambda x, w: of.ops.mul(x, w), X, W)
    assert_close(dx, np.broadcast_to(W, X.shape))
    assert_close(dw, X.sum(axis=0))


def test_a_gradient_made_of_ops_has_a_gradient(mode):
    assert_close(mode.second_derivative(bridged_ops.exp(), W), 2 * np.exp(2 * W))
    op, w = rms_norm("ops"), W.tolist()
    first = of.grad(lambda x: op(x, w))
    expected = of.grad(lambda x: of.ops.square(first(x)))(X)
    assert_allclose(mode.second_derivative(lambda x: op(x, w), X), expected, rtol=1e-3, atol=1e-4)


def test_a_gradient_kernel_has_none(mode):
    op, w = rms_norm("kernel"), W.tolist()
    with raises(Exception, "To differentiate RmsNorm twice"):
        mode.second_derivative(lambda x: op(x, w), X)


def test_a_missing_gradient_is_an_error_and_not_zero(mode):
    op = rms_norm(None)
    with raises(Exception, "RmsNorm has no gradient"):
        mode.gradients(op, X, W)


def test_an_op_that_is_not_differentiable_counts_as_a_constant(mode):
    (dx,) = mode.gradients(lambda x: of.ops.stop_gradient(x) * x, X)
    assert_close(dx, X)


def test_lists_and_several_outputs(mode):
    op, a, b = bridged_ops.statistics(), normal(3), normal(3, seed=1)
    result = mode.run(lambda a, b: op([a, b, [1, 2, 3]]), a, b)
    assert_close(result.squares, [a * a, b * b, [1, 4, 9]])
    assert_close(result.total, a.sum() + b.sum() + 6)
    assert (result.count.dtype, result.count) == (np.int32, 9)
    da, db = mode.gradients(lambda a, b: op([a, b]).squares[1] + op([a, b]).total, a, b)
    assert_close(da, [3, 3, 3])
    assert_close(db, 2 * b + 3)


def test_a_list_of_mixed_types(mode):
    op = declare(attrs=["Ts: list(type)"], inputs=["xs: Ts[...]"], outputs=["ys: Ts[...]"])
    op.kernel(lambda xs: [x + x for x in xs])
    floats, ints = mode.run(lambda a, b: op([a, b]), W, np.int32([1, 2, 3, 4]))
    assert_array_equal(floats, 2 * W, strict=True)
    assert_array_equal(ints, np.int32([2, 4, 6, 8]), strict=True)


def test_an_empty_list(mode):
    op = declare(
        attrs=["N: int >= 0", "T: type"], inputs=["x: float[]", "rest: N * T"], outputs=["y: T[]"]
    )
    op.kernel(lambda x, rest, *, T: x.astype(T))
    y = mode.run(lambda x: op(x, [], T="int32"), np.array(3, np.float32))
    assert_array_equal(y, np.int32(3), strict=True)


ATTRS = {
    "i: int": -(2**63),
    "f: float = 0.0": -0.0,
    "nan: float": float("nan"),
    "tenth: float": 0.1,
    "b: bool": True,
    "s: string = 'a\"b'": 'it\'s\n"é" \\',
    "t: type": "int16",
    "shape_: shape": [2, None],
    "rankless: shape = { dim { size: 1 } }": None,
    "scalar: shape": [],
    "value: tensor": [[1.5, 2.5]],
    "fn: func": "name",
    "from: list(int)": [1, 2],
    "fs: list(float)": [0.1, float("inf")],
    "bs: list(bool)": [True, False],
    "ss: list(string)": ["a", ""],
    "ts: list(type)": ["float", "string"],
    "shapes: list(shape)": [[1], None],
    "values: list(tensor)": [[1], [2.0]],
    "nothing: list(float) = [1]": [],
}


def test_every_kind_of_attr_reaches_the_kernel_and_the_gradient(mode):
    seen = []
    op = pointwise(lambda x, **attrs: seen.append(attrs) or x, *ATTRS)
    op.gradient_kernel(lambda ctx, dy, **attrs: seen.append(attrs) or dy)
    keywords = {spec.partition(":")[0].replace("from", "from_"): ATTRS[spec] for spec in ATTRS}
    op(W, **keywords)
    mode.gradients(lambda x: op(x, **keywords) * x, W)
    expected, *found = ({key: fingerprint(attrs[key]) for key in attrs} for attrs in seen)
    assert found == [expected, expected]


@pytest.mark.parametrize("keywords", [{}, {"times": 2}])
def test_an_argument_that_equals_its_default_reaches_every_function(mode, keywords):
    op = declare(attrs=["times: int = 2"], inputs=["x: float[n]"], outputs=["y: float"])
    op.shape_fn(lambda x, *, times: [x[0] * times])
    op.kernel(lambda x, *, times: np.tile(x, times))
    op.gradient_kernel(lambda ctx, dy, *, times: dy.reshape(times, -1).sum(axis=0))
    assert_array_equal(mode.run(lambda x: op(x, **keywords), W), np.tile(W, 2))
    assert_array_equal(mode.gradients(lambda x: op(x, **keywords), W)[0], [2, 2, 2, 2])


@pytest.mark.parametrize(
    "keywords", [{"way": "sideways"}, {"axis": True}, {"axis": 1.0}, {"pads": [0, -1]}, {"axes": 1}]
)
def test_a_disallowed_attr_value(mode, keywords):
    attrs = "way: {'up', 'down'} = 'up'", "axis: int = 1", "pads: list(int >= 0) = []"
    op = pointwise(lambda x: x, *attrs)
    mode.run(lambda x: op(x, axis=1), X)
    assert_fails_as_on_arrays(mode, lambda x: op(x, **keywords), X)


@pytest.mark.parametrize("w", [normal(5), W.astype(np.float16), np.int32([1, 2, 3, 4])])
def test_inputs_that_do_not_fit(mode, w):
    assert_fails_as_on_arrays(mode, rms_norm(), X, w)


@pytest.mark.parametrize(
    "kernel", [lambda x: x.astype(np.float64), lambda x: x.T, lambda x: x.fill(0), lambda x: 1 / 0]
)
def test_a_faulty_kernel(mode, kernel):
    assert_fails_as_on_arrays(mode, pointwise(kernel), X)


def test_a_missing_kernel(mode):
    op = declare(inputs=["x: float[...]"], outputs=["y: float[...]"])
    with raises(Exception, "My has no kernel"):
        mode.run(op, X)


@pytest.mark.parametrize(
    "kernel", [np.asfortranarray, lambda x: x[::-1].copy()[::-1], lambda x: x, np.copy]
)
def test_the_layout_of_a_result_does_not_matter(mode, kernel):
    op = pointwise(lambda x: kernel(x))
    assert_array_equal(mode.run(lambda x: op(x) + x, X), 2 * X)


@either_gradient
def test_bfloat16(mode, gradient):
    op, x, w = rms_norm(gradient), X.astype(ml_dtypes.bfloat16), W.astype(ml_dtypes.bfloat16)
    assert_array_equal(mode.run(op, x, w), op(x, w), strict=True)
    dx, _ = mode.gradients(op, x, w)
    assert dx.dtype == ml_dtypes.bfloat16
    assert_allclose(dx.astype(float), rms_gradients(X, W, np.ones_like(X))[0], atol=0.05)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint32", "float16", "complex64"])
def test_other_types(mode, dtype):
    x = np.array([0, 1, 1], dtype)
    assert_array_equal(mode.run(pointwise(lambda x: x[::-1]), x), x[::-1], strict=True)


@pytest.mark.parametrize("shape", [(), (0,), (1, 0, 10)])
def test_scalars_and_empty_tensors(mode, shape):
    op, x = bridged_ops.exp(), np.ones(shape, np.float32)
    assert_array_equal(mode.run(op, x), np.exp(x), strict=True)
    assert_array_equal(mode.gradients(op, x)[0], np.exp(x), strict=True)


def test_literals_and_ndarrays_mix_with_tensors(mode):
    op = rms_norm()
    assert_close(mode.run(lambda x: op(x, W), X), rms(X, W))
    assert_close(mode.run(lambda x: op(x, [1, 2, 3, 4]), X), rms(X, np.arange(1, 5)))
    assert_fails_as_on_arrays(mode, lambda x: of.ops.mul(x, 1.5), np.int32([1]))


def test_a_literal_decides_a_shape(mode):
    def function(x):
        return of.ops.sum(of.ops.reshape(x, [2, -1, 2]), [0, -1]) * x[:, 0]

    sums = X.reshape(2, 3, 2).sum(axis=(0, 2))
    assert_close(mode.run(function, X), sums * X[:, 0])
    expected = np.broadcast_to(X[:, :1], (2, 3, 2)).reshape(3, 4) + np.outer(sums, [1, 0, 0, 0])
    assert_close(mode.gradients(function, X)[0], expected)


def test_a_list_of_tensors_is_not_read_as_data(mode):
    op = rms_norm()
    with raises(Exception, "RmsNorm: input x: it takes one tensor, not a list of them"):
        mode.run(lambda w: op([w, w], w), W)


def test_a_tensor_is_not_an_attr(mode):
    op = rms_norm()
    with raises(Exception, "RmsNorm: attr eps is a tensor", "an attr is a constant"):
        mode.run(lambda x, w: op(x, w, eps=w[0]), X, W)


def test_frameworks_do_not_mix():
    torch, jax = MODES["torch"], MODES["jax"]
    with raises(of.ValidationError, "RmsNorm: input w: this torch Tensor cannot be mixed with JAX"):
        rms_norm()(jax.tensor(X), torch.tensor(W))


def test_an_op_with_state_runs_every_time_and_in_order(mode):
    op, seen = bridged_ops.counter()

    def function(x):
        op(x + 1)
        return op(x) * 10 + op(x)

    assert mode.run(function, np.array(0, np.float32)) == 23
    assert seen == [1, 0, 0]


def test_an_op_without_outputs_still_runs(mode):
    seen, op = [], declare(inputs=["x: float"])
    op.kernel(lambda x: seen.append(x.shape))

    def function(x):
        assert op(x) is None
        return x + 1

    mode.run(function, X)
    assert seen == [X.shape]


def test_a_label_picks_the_kernel(mode):
    op = pointwise(lambda x: x + 1)
    op.kernel(lambda x: x + 2, label="two")
    assert_array_equal(mode.run(mode.native(op, label="two"), W), W + 2)


def test_an_op_is_declared_again(mode):
    def cell(step):
        op = of.register_op("Shift").input("x: float[...]").output("y: float[...]")
        op.kernel(lambda x: x + np.float32(step))
        return op

    old, new = cell(1), cell(2)
    results = mode.run(lambda x: [old(x), new(x), of.ops.shift(x)], W)
    assert_array_equal(results, [W + 1, W + 2, W + 2])


def test_a_kernel_and_a_gradient_are_registered_again(mode):
    op = pointwise(lambda x: x)
    for factor in np.float32([2, 3]):
        op.kernel(lambda x, factor=factor: x * factor, replace=True)
        op.gradient(lambda ctx, dy, factor=factor: of.ops.mul(dy, factor))
        assert_array_equal(mode.run(lambda x: op(x), W), W * factor)
        assert_array_equal(mode.gradients(lambda x: op(x), W)[0], [factor] * 4)


@pytest.mark.parametrize("name", ["torch", "jax", "tensorflow"])
def test_eager_calls_need_no_shapes(name):
    op = declare(inputs=["x: float"], outputs=["y: float"])
    op.kernel(lambda x: x[x > 0])
    op.gradient_kernel(lambda ctx, dy: np.float32(ctx.inputs[0] > 0))
    assert_array_equal(MODES[name].run(op, X), X[X > 0])
    assert_array_equal(MODES[name].gradients(op, X)[0], X > 0)


@pytest.mark.parametrize("name", ["torch", "jax", "tensorflow"])
def test_opforges_own_grad_and_operators_take_tensors(name):
    op = rms_norm()
    dx = MODES[name].run(of.grad(lambda x: op(x, of.Tensor(W))), X)
    assert_close(dx, rms_gradients(X, W, np.ones_like(X))[0])


def test_a_list_of_scalars_as_the_only_input_is_not_read_as_data(mode):
    op = bridged_ops.exp()
    with raises(Exception, "input x: it takes one tensor, not a list of them. Stack them first"):
        mode.run(lambda x: op([x[0], x[1]]), W)
