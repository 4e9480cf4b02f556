"""Derivatives through TensorFlow's transforms, against those of its own ops."""

import gc

import numpy as np
import pytest
import tensorflow as tf

import bridged_ops
import opforge as of
from bridged_ops import normal, rms_norm
from declaring import declare, raises

X, W = tf.constant(normal(3, 4)), tf.constant(normal(4))
eager_and_traced = pytest.mark.parametrize(
    "wrap", [lambda function: function, tf.function], ids=["eager", "traced"]
)


def assert_close(actual, expected):
    for a, b in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-4, atol=2e-5, strict=True)


def reference(x, w):
    return x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1e-6) * w


def by_rule():
    return rms_norm("ops")


def unbatched():
    op = declare(inputs=["x: float[..., d]", "w: float[d]"], outputs=["y: float[..., d]"])
    op.kernel(lambda x, w: bridged_ops.rms(x, w))
    op.gradient_kernel(lambda ctx, dy: bridged_ops.rms_gradients(*ctx.inputs, dy))
    return op


def decomposed():
    op = declare(inputs=["x: float[..., d]", "w: float[d]"], outputs=["y: float[..., d]"])
    op.decomposition(lambda x, w: x * of.ops.rsqrt(of.ops.mean(x * x, -1, True) + 1e-6) * w)
    return op


def mapped(f):
    return lambda x, w: tf.vectorized_map(lambda row: f(row, w), x)


def looped(f):
    def step(i, x, w):
        return i + 1, f(x, w), w

    return lambda x, w: tf.while_loop(lambda i, x, w: i < 2, step, (0, x, w))[1]


def branched(f):
    return lambda x, w: tf.cond(tf.reduce_sum(x) < 0.5, lambda: f(x, w), lambda: x * w)


TRANSFORMS = {
    "vectorized_map": mapped,
    "two maps": lambda f: lambda x, w: mapped(mapped(f))(tf.stack([x, x + 1]), w)[1],
    "map of a function": lambda f: mapped(tf.function(f)),
    "map of a loop": lambda f: mapped(looped(f)),
    "map of a cond": lambda f: mapped(branched(f)),
    "map of what is the same for all": lambda f: mapped(lambda row, w: row * f(w, w)),
    "loop of a map": lambda f: looped(mapped(f)),
    "map_fn": lambda f: lambda x, w: tf.map_fn(lambda row: f(row, w), x),
    "while_loop": looped,
    "cond": branched,
    "two functions": lambda f: tf.function(lambda x, w: 2 * tf.function(f)(x, w)),
    "recompute_grad": tf.recompute_grad,
    "recompute_grad of a map": lambda f: tf.recompute_grad(mapped(f)),
}


def backward(f):
    def gradient(x, w):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            loss = tf.reduce_sum(tf.sin(f(x, w)) + x * w)  # a lost term would not show as None
        dx, dw = tape.gradient(loss, [x, w])
        return tf.convert_to_tensor(dx) + dw

    return gradient


def forward(f):
    def tangent(x, w):
        with tf.autodiff.ForwardAccumulator([x, w], [tf.cos(x), tf.cos(w)]) as accumulator:
            y = f(x, w) + x * w
        return accumulator.jvp(y)

    return tangent


def jacobians(f):
    def both(x, w):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch([x, w])
            y = f(x, w) + x * w
        by_row = tape.batch_jacobian(y, x)
        return tf.reduce_sum(by_row * tape.jacobian(y, w), 1)

    return both


@eager_and_traced
@pytest.mark.parametrize("make", [rms_norm, unbatched])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_gradients(wrap, make, name):
    transform = TRANSFORMS[name]
    found = wrap(backward(transform(make())))(X, W)
    assert_close(found, wrap(backward(transform(reference)))(X, W))


@eager_and_traced
@pytest.mark.parametrize(
    ("make", "derivative"),
    [
        (by_rule, lambda f: forward(mapped(f))),
        (by_rule, lambda f: forward(mapped(lambda row, w: row * f(w, w)))),
        (by_rule, lambda f: jacobians(mapped(f))),
        (by_rule, lambda f: backward(mapped(backward(f)))),
        (by_rule, lambda f: backward(backward(mapped(f)))),
        (by_rule, lambda f: backward(jacobians(f))),
        (by_rule, lambda f: forward(looped(f))),
        (by_rule, lambda f: backward(backward(branched(f)))),
        (decomposed, lambda f: backward(backward(mapped(f)))),
    ],
)
def test_derivatives_that_are_made_of_ops(wrap, make, derivative):
    assert_close(wrap(derivative(make()))(X, W), wrap(derivative(reference))(X, W))


def test_a_map_of_a_batched_op_is_one_call():
    calls = []
    op, x = rms_norm(calls=calls), tf.constant(normal(5, 3, 4))
    assert_close(mapped(mapped(op))(x, W), reference(x, W))
    assert calls == [(5, 3, 4)]


def test_a_map_finds_the_batch_wherever_the_pattern_has_it():
    op = declare(inputs=["x: float[n, ...]", "y: float[...]"], outputs=["z: float[2, ...]"])
    op.batched().kernel(lambda x, y: np.stack([x.sum(axis=0) + y, x.sum(axis=0) - y]))
    x, y = tf.constant(normal(5, 3, 4)), tf.constant(normal(5, 2, 4))
    found = tf.vectorized_map(lambda pair: op(*pair), (x, y))
    assert_close(found, tf.stack(list(map(op, x, y))))


@eager_and_traced
@pytest.mark.parametrize(
    "derivative", [jacobians, lambda f: mapped(backward(f)), lambda f: jacobians(mapped(f))]
)
def test_a_gradient_kernel_is_mapped(wrap, derivative):
    assert_close(wrap(derivative(rms_norm()))(X, W), derivative(reference)(X, W))


@eager_and_traced
def test_a_map_of_lists_and_several_outputs(wrap):
    op = bridged_ops.statistics()

    def ours(row, w):
        squares, total, _ = op([row, w])
        return squares[0] * total

    def theirs(row, w):
        return row * row * tf.reduce_sum(row + w)

    assert_close(wrap(backward(mapped(ours)))(X, W), backward(mapped(theirs))(X, W))


def test_a_map_of_unknown_sizes_and_a_variable():
    op, w = rms_norm("ops"), tf.Variable(W)

    def gradient(f):
        @tf.function(input_signature=[tf.TensorSpec([None, None])])
        def step(x):
            with tf.GradientTape() as tape:
                y = tf.vectorized_map(lambda row: f(row, f(w, w)), x)
            return tape.gradient(y, w)

        return step(X)

    assert_close(gradient(op), gradient(reference))


@eager_and_traced
@pytest.mark.parametrize(
    ("gradient", "derivative", "message"),
    [
        (None, backward, "RmsNorm has no gradient"),
        ("kernel", lambda f: backward(backward(f)), "To differentiate RmsNorm twice"),
        ("kernel", forward, "RmsNorm.* has no"),
    ],
)
def test_a_derivative_that_a_mapped_op_lacks_is_an_error(wrap, gradient, derivative, message):
    with pytest.raises(Exception, match=message):  # AutoGraph changes its class
        wrap(derivative(mapped(rms_norm(gradient))))(X, W)


@pytest.mark.parametrize("derivative", [backward, forward])
def test_an_input_that_comes_from_the_elements_but_is_the_same_for_all(derivative):
    def run(f):
        scaled = mapped(lambda row, w: row * f(w + tf.cast(tf.size(row), tf.float32), w))
        signature = tf.TensorSpec([None, None]), tf.TensorSpec([4])
        return tf.function(derivative(scaled), signature)(X, W)

    assert_close(run(by_rule()), run(reference))


@pytest.mark.parametrize("name", ["map of a function", "map of a loop", "cond"])
def test_a_function_keeps_the_kernels_of_its_parts(name):
    function = tf.function(TRANSFORMS[name](unbatched())).get_concrete_function(X, W)
    gc.collect()
    gradient = backward(function)
    for _ in range(2):
        assert_close(gradient(X, W), backward(TRANSFORMS[name](reference))(X, W))
        gc.collect()


@eager_and_traced
def test_an_op_with_state_is_not_recomputed(wrap):
    random = np.random.default_rng(0)
    noise = declare(name="Noise", inputs=["x: float[...]"], outputs=["y: float[...]"])
    noise.stateful().not_differentiable().kernel(lambda x: random.random(x.shape, np.float32))
    function = tf.recompute_grad(lambda x, w: x * noise(w))
    with raises(Exception, "Noise: the op is stateful", "outside the recomputed function"):
        wrap(backward(function))(X, W)


def test_a_mapped_op_with_state_runs_as_often_as_tensorflows_callback():
    (ours, seen), (kernel, expected) = bridged_ops.counter(), bridged_ops.counter()
    x = tf.constant([7.0, 8.0])
    tf.vectorized_map(ours, x)
    tf.vectorized_map(lambda x: tf.numpy_function(lambda x: kernel(x).data, [x], x.dtype), x)
    assert sorted(seen) == sorted(expected) == [7, 7, 8]
