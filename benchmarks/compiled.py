"""RmsNorm in C++ on a 4 x 8 float32 input, in each runtime."""

import functools
import sys
import tempfile
from pathlib import Path

import numpy as np
from _timing import race, report, start

import opforge as of
from opforge.publishing.building import RUNTIMES, build

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from rms_norm_cpp import RmsNorm

X = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
W = np.ones(8, np.float32)
LINKS = 200

InNumPy = of.register_op(RmsNorm.op_def, registry=of.Registry())


@InNumPy.kernel
def rms_norm(x, w, *, eps):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps) * w


def one_more(work, *contenders, number=50):
    """Each contender takes the length of a chain, and gives a function that runs one."""
    runs = [contender(length) for contender in contenders for length in (1, 1 + LINKS)]
    for run in runs:
        np.testing.assert_allclose(np.asarray(run()), InNumPy(X, W), rtol=1e-3)
    times = race(*runs, number=number, rounds=40)
    report(work, (times[1] - times[0]) / LINKS, (times[3] - times[2]) / LINKS)


def on_ndarrays():
    np.testing.assert_allclose(RmsNorm(X, W), InNumPy(X, W), rtol=1e-5)
    calls = [functools.partial(op, X, W) for op in (RmsNorm, InNumPy)]
    report("An eager call on ndarrays / a NumPy kernel", *race(*calls, number=300, rounds=100))


def in_onnx_runtime():
    import onnxruntime
    from onnx import TensorProto, helper

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "rms_norm.so")
        library.write_bytes(build([RmsNorm], RUNTIMES["onnxruntime"]).content)
        options.register_custom_ops_library(str(library))

    def nodes(op_type, length, **keywords):
        links = [
            helper.make_node(op_type, [f"x{i}", "w"], [f"x{i + 1}"], **keywords)
            for i in range(length)
        ]
        x, w, y = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape)
            for name, array in (("x0", X), ("w", W), (f"x{length}", X))
        )
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("opforge", 1)]
        graph = helper.make_graph(links, "chain", [x, w], [y])
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return lambda: session.run(None, {"x0": X, "w": W})[0]

    one_more(
        "One more node in ONNX Runtime / its RMSNormalization",
        functools.partial(nodes, "RmsNorm", domain="opforge"),
        functools.partial(nodes, "RMSNormalization", epsilon=1e-6),
    )


def chain(op, length):
    return lambda x, w: functools.reduce(lambda y, _: op(y, w), range(length), x)


def under_jit():
    import jax

    def jitted(op, length):
        function, x, w = jax.jit(chain(op, length)), jax.numpy.asarray(X), jax.numpy.asarray(W)
        return lambda: function(x, w).block_until_ready()

    contenders = [functools.partial(jitted, op) for op in (RmsNorm, InNumPy)]
    one_more("One more op in a chain under jax.jit / a NumPy kernel", *contenders, number=5)


def in_tf_function():
    import tensorflow as tf

    def traced(op, length):
        function = tf.function(chain(op, length), autograph=False)
        return functools.partial(function, tf.constant(X), tf.constant(W))

    contenders = [functools.partial(traced, op) for op in (RmsNorm, InNumPy)]
    one_more("The same in tf.function / a NumPy kernel", *contenders, number=5)


if __name__ == "__main__":
    start()
    on_ndarrays()
    in_onnx_runtime()
    under_jit()
    in_tf_function()
