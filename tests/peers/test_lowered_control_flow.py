"""Graphs with Switch, Merge and loop frames give what TensorFlow gives."""

import contextlib
import random

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.grappler import tf_optimizer

import opforge as of
from declaring import raises
from opforge.formats.files import summarize

v1 = tf.compat.v1
SPECS = tf.TensorSpec([None, 2], name="x"), tf.TensorSpec([], tf.int32, name="n")
FEEDS = [
    {"x:0": np.float32([[0.5, -1], [2, 0.25]][: 1 + n % 2]) * sign, "n:0": np.int32(n)}
    for n, sign in [(0, 1), (1, -1), (2, 1), (3, 1), (4, -1), (-1, -1)]
]


@contextlib.contextmanager
def tensorflow_1():
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            yield graph
    finally:
        v1.enable_control_flow_v2()


def from_tensorflow_1(program):
    with tensorflow_1() as graph:
        outputs = program(*(v1.placeholder(x.dtype, x.shape, x.name) for x in SPECS))
        names = [tf.identity(y).name for y in tf.nest.flatten(outputs)]
    return graph.as_graph_def(), names


def frozen(program):
    function = tf.function(program, autograph=False).get_concrete_function(*SPECS)
    function = convert_variables_to_constants_v2(function)
    return function.graph.as_graph_def(), [y.name for y in function.outputs]


def optimised(graph_def, names):
    meta = v1.train.export_meta_graph(graph_def=graph_def, graph=tf.Graph())
    meta.collection_def["train_op"].node_list.value.extend([*names, *FEEDS[0]])
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.min_graph_nodes = -1
    config.graph_options.rewrite_options.optimizers.extend(
        ["pruning", "constfold", "arithmetic", "dependency", "loop", "constfold", "dependency"]
    )
    return tf_optimizer.OptimizeGraph(config, meta), names


def outcomes(session, names, failure):
    for feeds in FEEDS:
        try:
            yield session.run(names, feeds)
        except failure as error:
            assert "assertion failed" in str(error)  # noqa: PT017
            yield []


def assert_agrees(graph_def, names, folder):
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with v1.Session(graph=graph, config=config) as session:
        expected = list(outcomes(session, names, tf.errors.InvalidArgumentError))
    path = folder / "graph.pb"
    path.write_bytes(graph_def.SerializeToString())
    assert summarize(path).missing == []
    inputs = {spec.name: spec.dtype.name for spec in SPECS}
    of.save_graph(of.load_graph(path, inputs=inputs, outputs=names), folder / "again.pb")
    for graph in of.load_graph(path), of.load_graph(folder / "again.pb"):
        found = outcomes(of.Session(graph), names, of.KernelError)
        for ours, theirs in zip(found, expected, strict=True):
            assert len(ours) == len(theirs)
            for a, b in zip(ours, theirs, strict=True):
                np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, strict=True)
    return expected


class RandomProgram:
    """Conds, cases, loops and asserts in each other, which share their values and predicates."""

    def __init__(self, seed, has_cases):
        self.seed, self.has_cases = seed, has_cases

    def __call__(self, x, n):
        values = [x, tf.ones_like(x)]
        return self.block(self.seed, values, [n], [n > 1, tf.constant(self.seed % 2 == 0)], 3, 3)

    def block(self, seed, values, counts, flags, depth, size):
        rng, values, flags = random.Random(seed), list(values), list(flags)
        for _ in range(rng.randint(1, 3)):
            flags.append(tf.reduce_sum(rng.choice(values)) > rng.random())
            kinds = [self.cond, self.cond, self.loop, self.case] * (depth > 0)
            kind = rng.choice([*kinds, self.plain, self.plain, self.asserted])
            values += kind(rng, list(values), counts, list(flags), depth - 1)
        return [values[-1], *(rng.choice(values) for _ in range(size - 1))]

    def branches(self, rng, count, *scope):
        size = rng.randint(1, 3)
        return [lambda x=rng.random(): self.block(x, *scope, size) for _ in range(count)]  # noqa: B008

    def plain(self, rng, values, counts, flags, depth):
        return [tf.sin(rng.choice(values)) + rng.choice(values) * 0.5, -values[0]]

    def asserted(self, rng, values, counts, flags, depth):
        with tf.control_dependencies([tf.debugging.Assert(counts[-1] < 4, [values[-1]])]):
            return [values[-1] + 1]

    def cond(self, rng, values, counts, flags, depth):
        branches = self.branches(rng, 2, values, counts, flags, depth)
        return tf.nest.flatten(tf.cond(rng.choice(flags), *branches))

    def case(self, rng, values, counts, flags, depth):
        if not self.has_cases:
            return self.cond(rng, values, counts, flags, depth)
        branches = self.branches(rng, 3, values, counts, flags, depth)
        return tf.nest.flatten(tf.switch_case(rng.choice(counts), branches))

    def loop(self, rng, values, counts, flags, depth):
        limit, seed = rng.choice([*counts, 2]), rng.random()

        def body(i, *state):
            return [i + 1, *self.block(seed, [*values, *state], [*counts, i], flags, depth, 2)]

        start = [0, rng.choice(values), rng.choice(values)]
        shapes = [tf.TensorShape([]), *[tf.TensorShape([None, 2])] * 2]
        most = rng.choice([None, 2])
        return tf.while_loop(lambda i, *_: i < limit, body, start, shapes, maximum_iterations=most)[
            1:
        ]


lowerings = pytest.mark.parametrize("lower", [from_tensorflow_1, frozen])


@lowerings
@pytest.mark.parametrize("seed", range(4))
def test_random_programs(tmp_path, lower, seed):
    lowered = lower(RandomProgram(seed, has_cases=lower is frozen).__call__)
    assert_agrees(*lowered, tmp_path)
    assert_agrees(*optimised(*lowered), tmp_path)


def growing(x, n):
    shapes = [tf.TensorShape([]), tf.TensorShape([None, 2])]
    step = lambda i, y: (i + 1, tf.concat([y, x * tf.cast(i, "float32")], 0))  # noqa: E731
    return tf.while_loop(lambda i, y: i < n, step, [0, tf.ones([1, 2])], shapes)[1]


def guarded_by_an_assert(x, n):
    with tf.control_dependencies([tf.debugging.assert_less(tf.reduce_sum(x), 0.5)]):
        return x + 1


def asserting_in_the_condition(x, n):
    def goes_on(i):
        with tf.control_dependencies([tf.debugging.Assert(i < 3, [i])]):
            return i < n

    return tf.while_loop(goes_on, lambda i: [i + 1], [0])


def with_one_random_value(x, n):
    def noisy():
        noise = tf.random.uniform([8])
        return noise, -noise

    a, b = tf.cond(n > 1, noisy, lambda: (tf.ones([8]), tf.ones([8])))
    return a + b


def with_a_chain_on_one_predicate(x, n):
    flag, y = n > 1, x
    for _ in range(3):
        y = tf.cond(flag, lambda y=y: tf.exp(-x) + y, lambda y=y: tf.sin(x) * y)
    return y


@lowerings
@pytest.mark.parametrize(
    "program",
    [
        growing,
        guarded_by_an_assert,
        asserting_in_the_condition,
        with_one_random_value,
        with_a_chain_on_one_predicate,
    ],
)
def test_programs(tmp_path, lower, program):
    lowered = lower(program)
    assert any(map(len, assert_agrees(*lowered, tmp_path)))
    assert_agrees(*optimised(*lowered), tmp_path)


@lowerings
def test_an_axis_from_outside_stays_known(tmp_path, lower):
    def program(x, n):
        axis, shape = tf.constant(0), tf.constant([2, 1])

        def summed(y):
            return tf.cond(n > 2, lambda: tf.reshape(tf.reduce_sum(x, axis), shape), lambda: y)

        start = [0, tf.ones([2, 1])]
        return tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, summed(y)), start)[1]

    graph_def, (name,) = lower(program)
    assert_agrees(graph_def, [name], tmp_path)
    assert of.load_graph(tmp_path / "graph.pb").value(name).shape == of.Shape([2, 1])


def test_tensor_arrays_are_refused_by_name(tmp_path):
    graph_def, _ = from_tensorflow_1(lambda x, n: tf.map_fn(tf.sin, x))
    (tmp_path / "graph.pb").write_bytes(graph_def.SerializeToString())
    with raises(of.FormatError, "TensorArrayReadV3", "TensorArrays are not supported"):
        of.load_graph(tmp_path / "graph.pb")
    missing = summarize(tmp_path / "graph.pb").missing
    assert {(op.name[:11], op.starter) for op in missing} == {("TensorArray", "")}


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_saved_model_of_tensorflow_1(tmp_path, use_resource):
    noise = tf.function(lambda: tf.random.uniform([]), autograph=False)
    with tensorflow_1(), v1.Session() as session:
        x, n = (v1.placeholder(x.dtype, x.shape, x.name) for x in SPECS)
        w = v1.Variable([[1.0, 2.0], [0.5, -1.0]], use_resource=use_resource)

        def step(i, y, last, changes):
            y, new = tf.cond(i > 0, lambda: tf.matmul(y, w), lambda: y + w[0]), noise()
            return i + 1, y, new, changes + tf.cast(tf.not_equal(new, last), "int32")

        _, y, _, changes = tf.while_loop(lambda i, *_: i < n, step, [0, x, -1.0, 0])
        session.run(w.initializer)
        outputs = {"y": y, "changes": changes}
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x, "n": n}, outputs)
        expected = session.run(y, FEEDS[3])
    found = of.Session(of.load_graph(tmp_path / "model")).run(["y", "changes"], FEEDS[3])
    np.testing.assert_allclose(found[0], expected)
    assert found[1] == 3
