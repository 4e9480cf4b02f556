"""Inputs that TensorFlow's kernels take, though it builds the node only if it cannot see them."""

import numpy as np
import pytest
import tensorflow as tf

import opforge as of
from tensorflow_comparison import assert_same

X = np.float32([[1, 2], [3, 5]])
CALLS = {
    "Fill": (lambda ops, x: ops.Fill(dims=[2, 3], value=x), np.float32([2])),
    "Range": (lambda ops, x: ops.Range(start=x, limit=5, delta=x), np.int32([2])),
    "ConcatV2": (lambda ops, x: ops.ConcatV2(values=[X, X], axis=x), np.int32([-1])),
    "SplitV": (
        lambda ops, x: ops.SplitV(value=X, size_splits=[1, 1], axis=x, num_split=2)[1],
        np.int32([1]),
    ),
    "Reshape": (lambda ops, x: ops.Reshape(tensor=X, shape=x), np.int32(4)),
    "Sum": (lambda ops, x: ops.Sum(input=X, axis=x), np.int32([[1], [0]])),
    "Prod": (lambda ops, x: ops.Prod(input=X, axis=x), np.int32([[[1]]])),
    "Max": (lambda ops, x: ops.Max(input=X, axis=x), np.zeros((0, 2), np.int32)),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_graph_that_tensorflow_runs(name, tmp_path):
    call, data = CALLS[name]
    with tf.Graph().as_default() as theirs, tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(data.dtype, name="x")
        expected = session.run(tf.identity(call(tf.raw_ops, x), name="y"), {x: data})
    path = tmp_path / "model.pb"
    path.write_bytes(theirs.as_graph_def().SerializeToString())
    for shape in (None, data.shape):
        graph = of.load_graph(path, inputs={"x": (data.dtype, shape)})
        assert_same(np.asarray(of.Session(graph).run("y", {"x": data})), np.asarray(expected))
