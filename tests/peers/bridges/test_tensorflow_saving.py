"""A saved graph runs the kernel that it was traced with, or says which op it lacks."""

import subprocess
import sys

import keras
import pytest
import tensorflow as tf

import opforge as of
from bridged_ops import pointwise
from declaring import raises

SPEC = tf.TensorSpec([2])
REFUSAL = "a SavedModel cannot hold Halve's Python kernel", "Save the weights"
any_options = pytest.mark.parametrize(
    "options", [None, tf.saved_model.SaveOptions(experimental_custom_gradients=False)]
)


def halve():
    op = pointwise(lambda x: x / 2, name="Halve")
    op.gradient_kernel(lambda ctx, dy: dy / 2)
    return op


def in_loop(op):
    return lambda x: tf.while_loop(lambda x: x[0] > 1, lambda x: [op(x)], [x])[0]


def in_dataset(op):
    return lambda x: tf.data.Dataset.from_tensors(x).map(op).get_single_element()


anywhere = pytest.mark.parametrize(
    "place",
    [lambda op: lambda x: op(x), tf.function, in_loop, in_dataset],
    ids=["body", "function", "loop", "dataset"],
)


@any_options
@anywhere
def test_a_saved_model_is_refused(tmp_path, options, place):
    module = tf.Module()
    module.f = tf.function(place(halve()), input_signature=[SPEC])
    module.f(tf.ones(2))
    with raises(of.DispatchError, *REFUSAL):
        tf.saved_model.save(module, tmp_path, options=options)
    assert not list(tmp_path.iterdir())
    assert module.f(tf.constant([2.0, 4.0])).numpy().tolist() == [1, 2]


@any_options
@anywhere
def test_so_is_a_function_that_was_traced_before(tmp_path, options, place):
    module = tf.Module()
    module.f = tf.function(place(halve())).get_concrete_function(SPEC)
    with raises(ValueError, *REFUSAL):
        tf.saved_model.save(module, tmp_path, options=options)


def test_keras_cannot_export_a_model_but_can_save_its_weights(tmp_path):
    op = halve()
    layers = [keras.Input([2]), keras.layers.Dense(2), keras.layers.Lambda(lambda x: op(x))]
    model = keras.Sequential(layers)
    model(tf.ones([1, 2]))
    with raises(Exception, *REFUSAL):
        model.export(tmp_path / "exported", verbose=False)
    model.save_weights(tmp_path / "m.weights.h5")
    assert (tmp_path / "m.weights.h5").exists()


def test_a_function_without_the_op_is_saved(tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(tf.function(halve())(tf.constant([2.0, 4.0])))
    module.f = tf.function(lambda x: x * module.weight, input_signature=[SPEC])
    tf.saved_model.save(module, tmp_path)
    assert tf.saved_model.load(tmp_path).f(tf.ones(2)).numpy().tolist() == [1, 2]


SERIALISED = """
import pathlib, sys, tensorflow as tf, opforge as of

name, folder = sys.argv[1], pathlib.Path(sys.argv[2])
op = of.register_op(name).input("x: float[n]").output("y: float[n]")
op.kernel(lambda x: x / 2 if name == "Halve" else -x)
x = tf.constant([2.0, 4.0])
function = tf.function(lambda x: op(x)).get_concrete_function(x)
dataset = tf.data.Dataset.from_tensors(x).map(op)
if name == "Halve":
    (folder / "graph").write_bytes(function.graph.as_graph_def().SerializeToString())
    serialised = tf.raw_ops.DatasetToGraphV2(input_dataset=tf.data.experimental.to_variant(dataset))
    (folder / "dataset").write_bytes(serialised.numpy())

@tf.function
def graph():
    graph_def = tf.compat.v1.GraphDef.FromString((folder / "graph").read_bytes())
    return tf.import_graph_def(graph_def, {"x": tf.identity(x)}, ["Identity:0"])[0]

def pipeline():
    variant = tf.raw_ops.DatasetFromGraph(graph_def=(folder / "dataset").read_bytes())
    return next(iter(tf.data.experimental.from_variant(variant, dataset.element_spec)))

for run in graph, pipeline:
    try:
        print(run().numpy())
    except tf.errors.OpError as error:
        print("refused" if "Halve's Python kernel" in error.message else error)
"""


def test_a_serialised_graph_or_dataset_never_runs_another_kernel(tmp_path):
    for name, printed in ("Halve", "[1. 2.]\n"), ("Negate", "refused\n"):
        command = [sys.executable, "-c", SERIALISED, name, tmp_path]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.stdout == 2 * printed, result.stderr
