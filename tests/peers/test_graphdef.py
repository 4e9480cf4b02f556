"""TensorFlow runs the files that we write, and we run those that it writes."""

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import opforge as of
from declaring import raises
from opforge.core.registry import STANDARD_OPS
from opforge.data import dtypes

both_suffixes = pytest.mark.parametrize("suffix", ["pb", "pbtxt"])


def run_in_tensorflow(path, fetches, feeds=None):
    graph_def = tf.compat.v1.GraphDef()
    if path.suffix == ".pbtxt":
        text_format.Parse(path.read_text(), graph_def)
    else:
        graph_def.ParseFromString(path.read_bytes())
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    with tf.compat.v1.Session(graph=graph) as session:
        return session.run(fetches, feeds)


def write(graph, path):
    tf.io.write_graph(graph, str(path.parent), path.name, as_text=path.suffix == ".pbtxt")
    return path


def all_ops():
    buffer = pywrap_tf_session.TF_GetAllOpList()
    return op_def_pb2.OpList.FromString(pywrap_tf_session.TF_GetBuffer(buffer))


@both_suffixes
def test_tensorflow_runs_a_saved_network_and_its_gradients(tmp_path, suffix):
    random = np.random.default_rng(0)
    with of.Graph() as graph:
        x = of.placeholder("float32", [None, 6, 6, 2], name="x")
        scale = of.placeholder("float32", [], name="scale")
        filters = of.constant(random.standard_normal((3, 3, 2, 4), np.float32), name="_the filters")
        features = of.ops.leaky_relu(of.ops.conv2d(x, filters, [1, 1, 1, 1], "SAME"), alpha=0.1)
        left, right = of.ops.split(3, of.ops.max_pool(features, [1, 2, 2, 1], [1] * 4, "VALID"), 2)
        with of.control_dependencies([of.ops.no_op()]):
            loss = of.ops.mean(left * right * scale, [0, 1, 2, 3])
        fetches = [value.name for value in (loss, *of.gradients(loss, [x, filters]))]
    loss.node.placement = "/device:CPU:0"
    feeds = {"x:0": random.standard_normal((2, 6, 6, 2), np.float32), "scale:0": np.float32(3)}
    path = tmp_path / f"model.{suffix}"
    of.save_graph(graph, path)
    theirs = run_in_tensorflow(path, fetches, feeds)
    for ours, expected in zip(of.Session(graph).run(fetches, feeds), theirs, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-5)


@both_suffixes
def test_tensorflow_runs_a_graph_with_named_sizes(tmp_path, suffix):
    with of.Graph() as graph:
        x = of.placeholder("float32", ["batch", None], name="x")
        of.ops.neg(of.ops.ensure_shape(x, ["batch", "the width"]), name="y")
    of.save_graph(graph, path := tmp_path / f"model.{suffix}")
    assert run_in_tensorflow(path, "y:0", {"x:0": [[1, 2]]}).tolist() == [[-1, -2]]


def constants():
    for dtype in dtypes.ALL:
        if dtype.kind != "opaque":
            numbers = np.arange(40) % 3 - (dtype.kind in ("int", "float") and dtype.limits.min < 0)
            array = numbers.astype("S") if dtype.kind == "string" else numbers
            array = array.astype(dtype.numpy)
            yield from (array, array[:6].reshape(2, 3), array[:1].repeat(40), array[:0])


def assert_same(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert got.tolist() == expected.tolist()


@both_suffixes
def test_tensorflow_reads_our_constants(tmp_path, suffix):
    with of.Graph() as graph:
        names = [of.constant(array).name for array in constants()]
    path = tmp_path / f"model.{suffix}"
    of.save_graph(graph, path)
    for got, expected in zip(run_in_tensorflow(path, names), constants(), strict=True):
        # A TensorFlow session gives quantized values as plain integers.
        assert_same(got, expected.view(expected.dtype[0]) if expected.dtype.names else expected)


@both_suffixes
def test_we_read_tensorflows_constants(tmp_path, suffix):
    with tf.Graph().as_default() as theirs:
        names = [tf.constant(array, tf.as_dtype(array.dtype)).name for array in constants()]
    graph = of.load_graph(write(theirs, tmp_path / f"model.{suffix}"))
    for got, expected in zip(of.Session(graph).run(names), constants(), strict=True):
        assert_same(got, expected)


def test_a_frozen_function_loads_and_its_unfrozen_forms_are_named(tmp_path):
    module = tf.Module()
    module.w = tf.Variable([[1.0, -2.0], [3.0, 4.0]])
    module.f = tf.function(
        lambda x: tf.nn.relu(x @ module.w),
        input_signature=[tf.TensorSpec([None, 2], name="x")],
    )
    function = module.f.get_concrete_function()
    frozen = convert_variables_to_constants_v2(function)
    graph = of.load_graph(write(frozen.graph, tmp_path / "frozen.pb"))
    assert of.Session(graph).run("Identity", {"x": [[1, 1]]}).tolist() == [[4, 2]]

    with raises(of.FormatError, "ReadVariableOp", "freeze it"):
        of.load_graph(write(function.graph, tmp_path / "unfrozen.pb"))
    prefix = tf.train.Checkpoint(module).save(str(tmp_path / "training" / "step"))
    for path in (prefix, tmp_path / "training", *(tmp_path / "training").iterdir()):
        with raises(of.FormatError, "is a checkpoint"):
            of.load_graph(path)


def test_tensorflows_own_op_list_loads(tmp_path):
    op_list = all_ops()
    (tmp_path / "ops.pb").write_bytes(op_list.SerializeToString())
    registry = of.load_op_list(tmp_path / "ops.pb")
    assert [op.op_def.name for op in registry] == sorted(op.name for op in op_list.op)


def test_no_standard_op_is_retired_at_the_version_that_we_write(tmp_path):
    of.save_graph(of.Graph(), tmp_path / "empty.pb")
    written = tf.compat.v1.GraphDef.FromString((tmp_path / "empty.pb").read_bytes())
    retired = [
        op.name for op in all_ops().op if 0 < op.deprecation.version <= written.versions.producer
    ]
    assert retired
    assert [name for name in retired if name in STANDARD_OPS] == []
