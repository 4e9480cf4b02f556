"""SavedModels, and graphs with functions, against TensorFlow's own runtime."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import opforge as of
from declaring import raises
from onnx_models import runtime
from opforge.formats.files import summarize

v1 = tf.compat.v1
pytestmark = pytest.mark.filterwarnings("ignore")


def in_tensorflow(graph, path, fetches, feeds):
    of.save_graph(graph, path)
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
        return session.run([f"{x}:0" for x in fetches], {f"{k}:0": x for k, x in feeds.items()})


def assert_matches(folder, *all_feeds, signature="serving_default"):
    """As it is loaded, as it is loaded again from a GraphDef, and as TensorFlow runs that."""
    model, graph = tf.saved_model.load(str(folder)), of.load_graph(folder, signature=signature)
    for feeds in all_feeds:
        expected = model.signatures[signature](**{k: tf.constant(x) for k, x in feeds.items()})
        names, path = list(expected), folder.parent / "again.pb"
        for found in (
            of.Session(graph).run(names, feeds),
            in_tensorflow(graph, path, names, feeds),
            of.Session(of.load_graph(path), optimise=False).run(names, feeds),
        ):
            for name, array in zip(names, found, strict=True):
                np.testing.assert_allclose(array, expected[name], rtol=1e-4, atol=1e-6, strict=True)
    return graph


def test_a_keras_bidirectional_lstm(tmp_path):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential([
        keras.Input([None], dtype="int32", name="ids"),
        layers.Embedding(5, 4, mask_zero=True),
        layers.Bidirectional(layers.LSTM(3, return_sequences=True)),
        layers.GRU(3, dropout=0.5, recurrent_dropout=0.5),
        layers.BatchNormalization(),
        layers.Dropout(0.5),
        layers.Dense(2),
    ])  # fmt: skip
    model.set_weights([np.random.default_rng(0).uniform(0.1, 1, w.shape) for w in model.weights])
    model.export(tmp_path / "model", verbose=False)
    ids = np.int32([[1, 2, 0], [3, 0, 0]]), np.int32([[4, 3, 2, 1, 1]])
    graph = assert_matches(tmp_path / "model", *({"ids": x} for x in ids))
    assert graph.value("output_0").shape == [None, 2]
    with raises(of.ValidationError, "TensorListFromTensor", "gradient"):
        of.gradients(
            graph.value("output_0"), next(n for n in graph if "embeddings" in n.name).outputs
        )
    model.save(tmp_path / "model.keras")
    with raises(of.FormatError, "model.export"):
        of.load_graph(tmp_path / "model.keras")


def test_a_keras_model_that_tensorflow_saved(tmp_path):
    layers = [keras.layers.Dense(3, bias_initializer="random_normal") for _ in range(3)]
    model = keras.Sequential([keras.Input([3]), *layers])
    tf.saved_model.save(model, str(tmp_path / "model"))
    assert_matches(tmp_path / "model", {"inputs": np.float32([[1, 2, 3]])})


class Module(tf.Module):
    def __init__(self):
        self.w, self.calls = tf.Variable([[1.0, 2], [3, -4]]), tf.Variable(0)
        self.words, self.half = tf.Variable(["no", "yes"]), tf.Variable(tf.ones(2, tf.bfloat16))
        self.offset = tf.constant(np.arange(300, dtype="f"))

    @tf.function
    def project(self, x):
        return x @ self.w

    @tf.function(input_signature=[tf.TensorSpec([None, 2]), tf.TensorSpec([], tf.int32)])
    def serve(self, x, n):
        tf.debugging.assert_non_negative(n, "n is negative")

        def step(i, x, rows):
            x = tf.cond(tf.reduce_sum(x) > 0, lambda: self.project(x), lambda: -x)
            return i + 1, x, tf.concat([rows, x], 0)

        shapes = [[], x.shape, x.shape]
        _, y, rows = tf.while_loop(
            lambda i, *_: i < n, step, (0, x, x), tuple(map(tf.TensorShape, shapes))
        )
        branches = [lambda: tf.gather(self.w, 1), lambda: self.w.gather_nd([0]), lambda: y[0]]
        picked = tf.switch_case(n, branches) + self.offset[:2] + tf.cast(self.half, tf.float32)
        return {"y": y, "rows": rows, "picked": picked, "length": tf.shape(self.words)}

    @tf.function(input_signature=[])
    def count(self):
        return self.calls.assign_add(1)

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32)])
    def swap(self, new):
        old = self.calls.read_value()
        self.calls.assign(new)
        return old + 0

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32)])
    def word(self, index):
        return self.words[index]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("saved") / "model", Module()
    signatures = {
        "serving_default": module.serve,
        "count": module.count,
        "word": module.word,
        "swap": module.swap,
    }
    tf.saved_model.save(module, str(folder), signatures)
    return folder


def test_variables_in_loops_branches_and_calls(saved):
    x = np.float32([[1, 2], [0, 1]])
    graph = assert_matches(saved, *({"x": x, "n": np.int32(n)} for n in (0, 1, 4)))
    with raises(of.KernelError, "n is negative"):
        of.Session(graph).run("y", {"x": x, "n": -1})


def test_other_signatures(saved):
    graph = of.load_graph(saved, signature="word")
    assert of.Session(graph).run("output_0", {"index": 1}) == b"yes"
    with raises(of.FormatError, "AssignAddVariableOp", "changes a variable"):
        of.load_graph(saved, signature="count")
    with raises(of.FormatError, "AssignVariableOp", "changes a variable"):
        of.load_graph(saved, signature="swap")


def test_variables_that_are_missing_damaged_or_too_large(saved, tmp_path):
    with raises(of.FormatError, "max_bytes"):
        of.load_graph(saved, max_bytes=1000)
    copy = shutil.copytree(saved, tmp_path / "copy")
    data, index = sorted((copy / "variables").iterdir())
    for file in (data, index):
        file.write_bytes(bytes(file.stat().st_size))
        with raises(of.FormatError, "variables cannot be read"):
            of.load_graph(copy)
    shutil.rmtree(copy / "variables")
    assert summarize(copy).op_counts["While"] == 1
    with raises(of.FormatError, "its folder 'variables' lacks them"):
        of.load_graph(copy)


def test_a_custom_op_needs_no_library(tmp_path):
    """The file is made with Unique, which then gets a name that TensorFlow does not know."""
    module = tf.Module()
    module.scale = tf.Variable(2.0)

    @tf.function(input_signature=[tf.TensorSpec([None])])
    def serve(x):
        return (
            tf.cond(x[0] > 0, lambda: tf.cast(tf.unique(x).idx, tf.float32), lambda: x)
            * module.scale
        )

    tf.saved_model.save(module, str(tmp_path), serve)
    expected = serve([5.0, 7.0, 5.0]).numpy()
    message = SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes())
    (meta,) = message.meta_graphs
    for function in meta.graph_def.library.function:
        for node in function.node_def:
            node.op = node.op.replace("Unique", "Ranks")
    for op_def in meta.meta_info_def.stripped_op_list.op:
        op_def.name = op_def.name.replace("Unique", "Ranks")
    (tmp_path / "saved_model.pb").write_bytes(message.SerializeToString())

    with raises(of.FormatError, "Ranks (1 node", "fit the nodes", "register_op"):
        of.load_graph(tmp_path)
    registry = of.Registry()
    Ranks = of.register_op("Ranks", registry=registry).attr("T: type").attr("out_idx: type = int32")
    Ranks.input("x: T[n]").output("y: T").output("idx: out_idx[n]")

    @Ranks.kernel
    def ranks(x):
        values, index = np.unique(x, return_inverse=True)
        return values, index.astype(np.int32)

    graph = of.load_graph(tmp_path, registry=registry)
    np.testing.assert_array_equal(of.Session(graph).run("output_0", {"x": [5, 7, 5]}), expected)


def test_a_lookup_table_is_refused(tmp_path):
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [2]), 0)
    serve = tf.function(module.table.lookup, input_signature=[tf.TensorSpec([], tf.int32)])
    tf.saved_model.save(module, str(tmp_path), serve)
    with raises(of.FormatError, "HashTableV2", "lookup table"):
        of.load_graph(tmp_path)


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_saved_model_of_tensorflow_1(tmp_path, use_resource):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 2], "x")
        w = v1.Variable([[0.0], [0.0]], use_resource=use_resource)
        session.run(w.assign([[1.0], [2.0]]))
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": x @ w})
    graph = assert_matches(tmp_path / "model", {"x": np.float32([[3, 4]])})
    dx = of.gradients(graph.value("y"), graph.value("x"))
    assert of.Session(graph).run(dx, {"x": [[0, 0]]}).tolist() == [[1, 2]]


def test_tensorflow_runs_our_functions_and_their_gradients(tmp_path):
    best = of.trace(lambda x: of.ops.top_k_v2(x, 1), ("float32", ["n"]))
    with of.Graph() as graph:
        x = of.placeholder("float32", [2], "x")
        y = of.cond(x[0] > 0, lambda: x * best(x)[0], lambda: -x)
        of.ops.identity(of.gradients(y, x), name="dx")
        grow = lambda x: of.ops.concat_v2([x, y], 0)  # noqa: E731
        (long,) = of.while_loop(lambda x: of.ops.size(x) < 5, grow, [x], fixed_shapes=False)
        of.ops.shape(long, name="size")
    for feeds in ({"x": [1, 3]}, {"x": [-1, 3]}):
        found = in_tensorflow(graph, tmp_path / "model.pb", ["dx", "size"], feeds)
        np.testing.assert_equal(found, of.Session(graph).run(["dx", "size"], feeds))


def exported(function, shape, folder, *tracked):
    """As a SavedModel and as a frozen graph, each with the name of its output."""
    module = tf.Module()
    module.f = tf.function(function, input_signature=[tf.TensorSpec(shape, name="x")])
    module.tracked = tracked
    tf.saved_model.save(module, str(folder / "model"), module.f)
    yield folder / "model", "output_0"
    frozen = convert_variables_to_constants_v2(module.f.get_concrete_function())
    (folder / "frozen.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    yield folder / "frozen.pb", "Identity"


@pytest.mark.parametrize(
    "write",
    [
        lambda v: v.assign_add([1, 1]),
        lambda v: v[0].assign(1),
        lambda v: v.scatter_nd_add([[0]], [1]),
    ],
)
def test_a_write_that_no_output_sees_is_dropped(write, tmp_path):
    counts = tf.Variable([0, 0])
    folder, _ = next(exported(lambda x: (write(counts), x * 2)[1], [], tmp_path, counts))
    assert_matches(folder, {"x": np.float32(2)})


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: tf.cond(tf.shape(x)[0] > 1, lambda: x[1] - x[0], lambda: x[0]), [None, 3]),
        (lambda x: tf.cond(tf.rank(x) > 2, lambda: x[0, 0, 0], lambda: x[0]), None),
        (
            lambda x: tf.while_loop(lambda y: tf.shape(y)[0] > 1, lambda y: [y - y[1]], [x])[0],
            [None, 3],
        ),
    ],
)
def test_given_sizes_may_be_invalid_where_they_keep_a_body_from_running(function, shape, tmp_path):
    x = np.float32([[1, 2, 3]])
    for path, output in exported(function, shape, tmp_path):
        graph = of.load_graph(path, inputs={"x": ("float32", x.shape)})
        found = of.Session(graph).run(output, {"x": x})
        np.testing.assert_array_equal(found, function(tf.constant(x)).numpy(), strict=True)


def test_a_spectrogram_of_any_length_converts_to_onnx(tmp_path):
    """TensorFlow computes the axes of its frames from constants."""

    def spectrogram(x):
        return tf.abs(tf.signal.stft(x, 16, 4))

    x = np.float32(np.sin(np.arange(80)).reshape(2, 40))
    for path, output in exported(spectrogram, [None, None], tmp_path):
        of.save_graph(of.load_graph(path), tmp_path / "m.onnx", outputs=output)
        (found,) = runtime(tmp_path / "m.onnx").run([output], {"x": x})
        np.testing.assert_allclose(found, spectrogram(x).numpy(), atol=1e-4, strict=True)
