import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import bridged_ops
import opforge as of
from bridged_ops import normal, pointwise, rms, rms_gradients, rms_norm
from declaring import declare, raises
from opforge.bridges import to_tensorflow
from opforge.data import dtypes

X, W = normal(3, 4), normal(4)
either_gradient = pytest.mark.parametrize("gradient", ["kernel", "ops"])
eager_and_traced = pytest.mark.parametrize("wrap", [lambda function: function, tf.function])


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=2e-5, atol=2e-6)


def trace(function, *shapes, dtype=tf.float32):
    return tf.function(function).get_concrete_function(*(tf.TensorSpec(s, dtype) for s in shapes))


@pytest.mark.parametrize(
    ("x", "w", "y"), [([3, 4], [4], [3, 4]), ([None, None], [4], [None, 4]), (None, [4], None)]
)
def test_static_shapes(x, w, y):
    assert trace(rms_norm(), x, w).structured_outputs.shape == tf.TensorShape(y)


def test_bad_attrs_dtypes_and_shapes_fail_while_tracing():
    op = rms_norm()
    with raises(Exception, "RmsNorm: attr eps is 0.0, but must be > 0"):
        trace(lambda x, w: op(x, w, eps=0), None, None)
    with raises(of.ValidationError, "RmsNorm: attr T is int32"):
        trace(op, None, None, dtype=tf.int32)
    with raises(of.ValidationError, "RmsNorm: d is 4 in x but 5 in w"):
        trace(op, [None, 4], [5])


def test_what_tracing_leaves_open_is_checked_when_it_runs():
    with raises(tf.errors.OpError, "RmsNorm: d is 4 in x but 1 in w"):
        trace(rms_norm(), None, None)(tf.constant(X), tf.ones(1))


@either_gradient
def test_gradients_with_unknown_sizes(gradient):
    op = rms_norm(gradient)

    def gradients(x, w):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            y = op(x, w)
        return tape.gradient(y, [x, w])

    found = trace(gradients, [None, None], [None])(tf.constant(X), tf.constant(W))
    for actual, expected in zip(found, rms_gradients(X, W, np.ones_like(X)), strict=True):
        assert_close(actual, expected)


@eager_and_traced
@pytest.mark.parametrize("variable", [tf.Variable, keras.Variable])
def test_variables(wrap, variable):
    op, w = rms_norm(), variable(W)
    with tf.GradientTape() as tape:
        y = wrap(lambda: tf.gather(op(X, w), [0, 0]))()  # whose gradient is sparse
    expected = rms_gradients(X[0], W, np.full(4, 2))[1]
    assert_close(tape.gradient(y, w), expected)


def test_a_keras_model_trains():
    op = rms_norm()

    class Norm(keras.layers.Layer):
        def build(self, shape):
            self.w = self.add_weight(shape[-1:], "ones")

        def call(self, x):
            return op(x, self.w)

    model, x = keras.Sequential([keras.Input([4]), Norm()]), normal(64, 4)
    model.compile(keras.optimizers.SGD(1.0), "mse", jit_compile=False)
    model.fit(x, rms(x, W), epochs=20, shuffle=False, verbose=0)
    assert_allclose(model.weights[0].numpy(), W, atol=1e-3)


def test_loops_and_jacobians():
    op, x = bridged_ops.exp(), tf.constant([0.1, -0.5])

    @tf.function
    def twice(x):
        for _ in tf.range(2):
            x = op(x)
        return x

    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        once, looped = op(x), twice(x)
    assert_close(tape.gradient(looped, x), np.exp(np.exp(x) + x))
    assert_close(tape.jacobian(once, x), np.diag(np.exp(x)))


def forward(function):
    def derivative(x):
        with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as accumulator:
            y = function(x)
        return accumulator.jvp(y)

    return derivative


def backward(function):
    def derivative(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    return derivative


@eager_and_traced
@pytest.mark.parametrize("outer", [lambda function: function, forward, backward])
@pytest.mark.parametrize("inner", [forward, backward])
def test_every_order_of_modes(wrap, outer, inner):
    assert_close(wrap(outer(inner(bridged_ops.exp())))(tf.constant(0.5)), np.exp(0.5))


# Backward over forward is left out: there TensorFlow raises for its own ops too.
@pytest.mark.parametrize("outer", [lambda function: function, forward, backward])
def test_derivatives_of_a_traced_function(outer):
    op, x = bridged_ops.exp(), tf.constant(0.5)
    assert_close(outer(backward(tf.function(op)))(x), np.exp(0.5))
    assert_close(forward(tf.function(op))(x), np.exp(0.5))


def test_the_handle_itself_is_traced():
    function = tf.function(bridged_ops.exp())
    assert_close(function(tf.zeros(2)), [1, 1])
    assert function.experimental_get_tracing_count() == 1


def test_a_dataset_maps_an_op():
    rows = tf.data.Dataset.from_tensor_slices(X).map(bridged_ops.positives())
    assert [row.numpy().tolist() for row in rows] == [row[row > 0].tolist() for row in X]


@eager_and_traced
@pytest.mark.parametrize("text", [b"a\0", [b"a\0", b"\xff"], [[]]])
def test_strings(wrap, text):
    op = pointwise(lambda x: x + x)
    y = wrap(op)(tf.constant(text, tf.string))
    assert (
        np.array(y.numpy(), object).tolist()
        == np.asarray(np.array(text, object) * 2, object).tolist()
    )


@eager_and_traced
@pytest.mark.parametrize(
    "dtype", [t for t in dtypes.ALL if t.kind in ("int", "float", "complex")], ids=str
)
def test_every_number_type_crosses_or_is_refused(wrap, dtype):
    x, op = np.array([0, 1, 1]).astype(dtype.numpy), to_tensorflow(pointwise(lambda x: x[::-1]))
    if hasattr(np, dtype.name) or dtype == "bfloat16":
        assert_array_equal(wrap(lambda: op(x))().numpy(), x[::-1], strict=True)
    else:
        with raises(Exception, f"My: TensorFlow cannot hand a Python kernel {dtype} tensors"):
            wrap(lambda: op(x))()


def test_an_eager_input_is_not_copied():
    addresses, x = [], tf.ones(1000)
    op = declare(inputs=["x: float"])
    op.kernel(lambda x: addresses.append(x.ctypes.data))
    op(x)
    assert addresses == [np.from_dlpack(x).ctypes.data]


def test_tensorflows_dtypes_and_shapes_are_attr_values():
    x = tf.ones([2, 3])
    assert of.ops.cast(x, tf.int8).dtype == tf.int8
    assert of.ops.ensure_shape(x, tf.TensorShape([None, 3])).shape == x.shape
    assert of.ops.reshape(x, x.shape[::-1]).shape == [3, 2]


def test_what_tensorflow_cannot_do():
    with raises(of.ValidationError, "Accumulate: input total is a Ref, but a kernel cannot write"):
        bridged_ops.accumulate()(tf.Variable(W), W)
    with raises(of.ValidationError, "input x is a Handle, of type resource"):
        pointwise(lambda x: x)(tf.Variable(W).handle)
    with raises(tf.errors.InvalidArgumentError, "unsupported operations", "PyFunc"):
        tf.function(bridged_ops.exp(), jit_compile=True)(tf.constant(W))


def sine(rule):
    op = pointwise(np.sin)
    op.gradient(lambda ctx, dy: rule(ctx.inputs[0], dy))
    return op


@pytest.mark.parametrize(
    "rule",
    [
        lambda x, dy: dy * np.cos(x),
        lambda x, dy: dy * np.cos(x * 1),
        lambda x, dy: np.asarray(dy) * np.cos(np.asarray(x)),
    ],
)
def test_numpy_in_a_rule_never_drops_a_term(rule):
    op, x = sine(rule), tf.constant(W)
    assert_close(backward(op)(x), np.cos(W))
    for derivative in (backward(backward(op)), forward(backward(op)), forward(op)):
        with pytest.raises(of.ValidationError, match=r"cos cannot take|lose its gradient"):
            derivative(x)


@pytest.mark.parametrize("outer", [forward, backward])
def test_a_rule_with_a_mask_has_a_derivative(outer):
    op = pointwise(lambda x: np.maximum(x, 0) ** 2)
    op.gradient(lambda ctx, dy: of.ops.cast(ctx.inputs[0] > 0, "float32") * ctx.inputs[0] * 2 * dy)
    assert_close(outer(backward(op))(tf.constant([-1.0, 3.0])), [0, 2])


@eager_and_traced
def test_a_gradient_kernel_has_no_forward_mode(wrap):
    op = rms_norm("kernel")
    with raises(Exception, "RmsNorm has no forward-mode derivative"):  # AutoGraph wraps it
        wrap(forward(lambda x: op(x, W)))(tf.constant(X))


def test_a_shape_as_data_takes_its_dtype_from_its_own_items():
    op = declare(attrs=["T: type"], inputs=["x: T", "y: float"], outputs=["z: T"])
    op.kernel(lambda x, y: x)
    assert op(tf.TensorShape([]), tf.ones(1)).dtype == tf.float32
    assert op(tf.TensorShape([2**24 + 1]), tf.ones(1)).numpy().tolist() == [2**24 + 1]
