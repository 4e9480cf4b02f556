"""The standard ops' array API kernels in each framework.

Inside `of.deployable()` a call back to Python is an error, so what passes there was traced.
"""

import functools
import itertools

import jax
import jax.export
import numpy as np
import pytest
import tensorflow as tf
import torch

import opforge as of
from edge_calls import DTYPES, assert_same, counting, edge_calls
from framework_modes import MODES, TensorFlow
from opforge import ops
from opforge.support import trees
from standard_kernels import kernels_restored

MODES = {**MODES, "jit_compile": TensorFlow(functools.partial(tf.function, jit_compile=True))}
COMPILERS = ["torch.compile", "jax.jit", "tf.function", "jit_compile"]


def compare_at_the_edges(mode, dtype):
    calls = edge_calls(dtype)

    def all_calls(*tensors):
        rest = iter(tensors)
        return [call.on([next(rest) for _ in call.arrays]) for call in calls]

    with of.deployable():
        results = mode.run(all_calls, *(x for call in calls for x in call.arrays))
    for call, found in zip(calls, results, strict=True):
        call.check(trees.leaves(found))


@pytest.mark.parametrize(
    ("mode", "dtype"),
    [
        *itertools.product(COMPILERS, ["float32"]),
        *itertools.product(["jax.jit", "tf.function"], ["bfloat16", "complex64", "int8"]),
        *itertools.product(["torch", "tensorflow"], DTYPES),
    ],
)
def test_edge_values(mode, dtype):
    compare_at_the_edges(MODES[mode], dtype)


def layers(x):
    """Of a batch of shape [4, 6, 2]."""
    w, strides = np.float32(counting("float32", 2, 2)), [1, 1, 1, 1]
    rows = ops.reshape(x, [-1, 2])
    return [
        ops.bias_add(ops.mat_mul(rows, w), w[0]),
        ops.batch_mat_mul(x, x, adj_y=True),
        ops.batch_mat_mul_v2(x, w),
        ops.einsum([x, x], "bijk,bilk->bjl"),
        ops.add_n([x, ops.relu(x), ops.erf(x)]),
        ops.select(ops.any(ops.greater(x, 3), [1, 2, 3]), x, ops.ones_like(x)),
        ops.softmax(x),
        *(reduction(x, 0) for reduction in (ops.sum, ops.mean, ops.max)),
        ops.arg_max(x, 0, output_type="int32"),
        ops.cumsum(x, 1, exclusive=True),
        ops.squeeze(ops.expand_dims(x, 1), [1]),
        ops.concat_v2(ops.split(2, x, 3), 1),
        ops.pack(ops.unpack(x, 2, -1)),
        ops.pad(ops.transpose(x, [1, 0, 2, 3]), [[1, 0], [0, 0], [0, 1], [0, 0]]),
        ops.slice(x, [0, 1, 0, 0], [-1, 2, -1, 1]),
        ops.strided_slice(x, [0, 3], [0, 0], [-1, -2], begin_mask=1, end_mask=3),
        ops.conv2d(x, w[None, None], strides, "SAME"),
        ops.depthwise_conv2d_native(x, w[None, None], strides, "VALID"),
        ops.max_pool(x, [1, 2, 2, 1], strides, "SAME"),
        ops.shape(x),
        ops.size(x),
    ]


def in_tensorflow(function, x, **options):
    spec = tf.TensorSpec([None, *x.shape[1:]])
    return tf.function(function, **options).get_concrete_function(spec)


def in_jax(function, x):
    spec = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("b"), *x.shape[1:]), x.dtype)
    return jax.export.export(jax.jit(function))(spec).call


def in_torch(function, x):
    module = type("Model", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()
    sizes = [{0: torch.export.Dim("b", min=2, max=2**31)}]
    program = torch.export.export(module, (torch.tensor(x),), dynamic_shapes=sizes).module()
    return lambda x: program(torch.tensor(x))


@pytest.mark.parametrize("trace", [in_tensorflow, in_jax, in_torch])
def test_the_size_of_the_batch_may_be_open(trace):
    with of.deployable():
        traced = trace(layers, counting("float32", 3, 4, 6, 2))
    x = counting("float32", 5, 4, 6, 2)
    for found, expected in zip(traced(x), layers(x), strict=True):
        np.testing.assert_allclose(np.asarray(found), expected, 1e-6, strict=True)


ONE, TWO, FOUR = (np.ones((size, 4), np.float32) for size in (1, 2, 4))
REFUSED = {
    "add_n": (lambda x, y: ops.add_n([x, y]), ONE, TWO),
    "bias_add": (lambda x, y: ops.bias_add(x, ops.sum(y, 1)), TWO, ONE),
    "select": (lambda x, y: ops.select(True, x, y), TWO, ONE),
    "select's condition": (lambda x, y: ops.select(ops.greater(x, 0), y, y), ONE, TWO),
    "batch_mat_mul": (lambda x, y: ops.batch_mat_mul(x[..., None], y[:, None]), ONE, TWO),
    "einsum": (lambda x, y: ops.einsum([x, y], "bi,bi->b"), TWO, ONE),
    "einsum's diagonal": (lambda x: ops.einsum([x], "ii->i"), TWO),
    "broadcast_to": (lambda x: ops.broadcast_to(x, [4, 4]), TWO),
    "ensure_shape": (lambda x: ops.ensure_shape(x, [4, 4]), TWO),
    "reshape": (lambda x: ops.reshape(x, [3, -1]), TWO),
    "squeeze": (lambda x: ops.squeeze(x, [0]), TWO),
    "unpack": (lambda x: ops.unpack(x, 2), FOUR),
    "split": (lambda x: ops.split(0, x, 3), FOUR),
    "split_v": (lambda x: ops.split_v(x, [1, 2], 0, 2), FOUR),
    "split_v's rest": (lambda x: ops.split_v(x, [3, -1], 0, 2), TWO),
    "slice": (lambda x: ops.slice(x, [1, 0], [2, -1]), TWO),
    "strided_slice": (lambda x: ops.strided_slice(x, [2], [3], [1], shrink_axis_mask=1), TWO),
    "strided_slice_grad": (lambda x: ops.strided_slice_grad([4, 4], [0], [2], [1], x), ONE),
    "depthwise": (
        lambda x: ops.depthwise_conv2d_native(
            x[None, None], np.ones((1, 1, 4, 1), "f"), [1] * 4, "SAME"
        ),
        ONE[:, :1],
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_the_op_refuses_is_refused_with_unknown_sizes(name):
    function, *arrays = REFUSED[name]
    with pytest.raises(of.ValidationError):
        function(*arrays)
    specs = [tf.TensorSpec([None, None])] * len(arrays)
    for jit_compile in False, True:
        traced = tf.function(function, specs, jit_compile=jit_compile).get_concrete_function()
        with pytest.raises(tf.errors.OpError):
            traced(*map(tf.constant, arrays))


def loss(x, w):
    hidden = ops.bias_add(ops.mat_mul(x, w), ops.mean(w, 0))
    hidden = ops.mul(ops.elu(hidden), ops.erf(ops.softplus(hidden)))
    every_other = ops.strided_slice(hidden, [0, 3], [3, 0], [1, -2])
    parts = ops.concat_v2([ops.log_softmax(hidden), ops.cumsum(every_other, 0)], 1)
    return ops.max(ops.einsum([parts, ops.sigmoid(parts)], "ij,kj->ik"), 1)


@pytest.mark.parametrize("mode", COMPILERS)
def test_gradient_rules_are_traced(mode):
    x, w = counting("float32", 3, 2) / 4, counting("float32", 2, 4) / 3 - 1
    with of.deployable():
        found = MODES[mode].gradients(loss, x, w)
    for ours, theirs in zip(found, of.grad(loss, (0, 1))(x, w), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-6)


@pytest.mark.parametrize("mode", [mode for mode in MODES if mode != "jit_compile"])
def test_a_users_numpy_kernel_beats_the_traced_one(mode):
    x = np.float32([-1, 2])
    with kernels_restored():
        ops.relu.kernel(lambda x: x * 5)
        assert_same(MODES[mode].run(ops.relu, x), x * 5, "Relu", mode)


def test_a_convolution_on_the_cpu_calls_back_to_the_faster_kernel():
    x, w = jax.numpy.ones((1, 2, 2, 1)), np.ones((1, 1, 1, 1), np.float32)
    assert "callback" in jax.jit(lambda x: ops.conv2d(x, w, [1] * 4, "SAME")).lower(x).as_text()


def test_erf_is_the_frameworks_own():
    assert "chlo.erf" in jax.jit(ops.erf).lower(jax.numpy.ones(2)).as_text()
    graph = tf.function(ops.erf).get_concrete_function(tf.ones(2)).graph
    assert "Erf" in [node.type for node in graph.get_operations()]
