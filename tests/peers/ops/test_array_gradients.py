"""The gradients of the array ops are made of TensorFlow's ops, so it can run them once saved."""

import numpy as np
import pytest
import tensorflow as tf

import opforge as of
from opforge import ops
from tensorflow_comparison import assert_same, random_array

FUNCTIONS = {
    "sum": lambda x: ops.sum(x, [0, -1]),
    "mean": lambda x: ops.mean(x, 0),
    "prod": lambda x: ops.prod(x, [2, 0]),
    "max": lambda x: ops.max(x, 1),
    "cumprod": lambda x: ops.cumprod(x, 1),
    "top_k": lambda x: ops.top_k_v2(x, 2).values,
    "segments": lambda x: ops.unsorted_segment_sum(x, [-1, 2], 3),
    "transpose": lambda x: ops.transpose(x, [2, 0, 1]),
    "broadcast": lambda x: ops.broadcast_to(x, [5, 2, 3, 4]),
    "tile": lambda x: ops.tile(x, [2, 1, 2]),
    "concat": lambda x: ops.concat_v2([x, x], -3),
    "slice": lambda x: ops.slice(x, [1, 0, 1], [-1, 2, 2]),
    "index": lambda x: x[::-1, None, ..., 1],
    "gather": lambda x: ops.gather_v2(x, [[3, 3], [0, 1]], -1, batch_dims=1),
    "pad": lambda x: ops.pad_v2(x, [[1, 1], [0, 2], [0, 0]], x[0, 0, 0]),
    "mirror": lambda x: ops.mirror_pad(x, [[1, 1], [0, 2], [0, 0]], "REFLECT"),
}


@pytest.mark.parametrize("shape", [[2, 3, 4], [None, 3, 4], None], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_tensorflow_runs_a_saved_gradient(name, shape, tmp_path):
    data = random_array(np.random.default_rng(1), (2, 3, 4), "float64")
    with of.Graph() as graph:
        x = of.placeholder("float64", shape=shape, name="x")
        [dx] = of.gradients(ops.square(FUNCTIONS[name](x)), [x])
        ops.identity(dx, name="dx")
    of.save_graph(graph, tmp_path / "gradient.pb")
    graph_def = tf.compat.v1.GraphDef.FromString((tmp_path / "gradient.pb").read_bytes())
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        assert_same(of.Session(graph).run(dx, {x: data}), session.run("dx:0", {"x:0": data}))
