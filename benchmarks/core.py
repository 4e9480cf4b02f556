"""The cost of the framework itself, against its peers, with every check on."""

import gc
import json
import subprocess
import sys
import tempfile
import time
import tracemalloc

import numpy as np
import onnx
import onnx.reference
import tensorflow as tf
import torch
from _timing import race, report, start
from google.protobuf import json_format
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session

import opforge as of

CHAIN = 10_000

DECLARE_ALL = """
import json, sys, time
import opforge as of
rows, registry = json.load(sys.stdin), of.Registry()
start = time.perf_counter()
for name, attrs, inputs, outputs in rows:
    op = of.register_op(name, registry=registry)
    for add, specs in ((op.attr, attrs), (op.input, inputs), (op.output, outputs)):
        for spec in specs:
            add(spec)
    op.op_def
print((time.perf_counter() - start) / len(rows))
"""


def kernel(a, b, *, op):
    return a + b if op == 0 else a * b


def declare(name, pattern=""):
    op = of.register_op(name).attr("T: {int32, float}").attr("op: int = 0")
    op.input(f"a: T{pattern}").input(f"b: T{pattern}").output(f"c: T{pattern}").kernel(kernel)
    return op


def torch_op(name):
    @torch.library.custom_op(f"benchmark::{name}", mutates_args=())
    def op(a: torch.Tensor, b: torch.Tensor, op: int = 0) -> torch.Tensor:
        return torch.from_numpy(kernel(a.numpy(), b.numpy(), op=op))

    return op


def eager_calls():
    plain, shaped, theirs = declare("Plain"), declare("Shaped", "[..., d]"), torch_op("eager")
    array = np.float32([3, 2])
    tensor, torch_tensor = of.Tensor(array), torch.from_numpy(array)
    contenders = {
        "Eager call on ndarrays": lambda: plain(array, array, op=1),
        "Eager call on ndarrays, with shape patterns": lambda: shaped(array, array, op=1),
        "Eager call on Tensors, with shape patterns": lambda: shaped(tensor, tensor, op=1),
        "torch": lambda: theirs(torch_tensor, torch_tensor, op=1),
    }
    assert all(call().tolist() == [9, 4] for call in contenders.values())
    *ours, peer = race(*contenders.values(), number=1000, rounds=40)
    for work, seconds in zip(contenders, ours, strict=False):
        report(f"{work} / custom_op", seconds, peer)


def chain(length):
    """AddV2 has shape patterns, and the size is left open so that each run checks them."""
    with of.Graph() as graph:
        x = y = of.placeholder("float32", [None], name="x")
        for _ in range(length):
            y = of.ops.add_v2(y, x)
    return graph, y


def tensorflow_chain(length):
    with tf.Graph().as_default():
        x = y = tf.compat.v1.placeholder(tf.float32, [None])
        for _ in range(length):
            y = tf.raw_ops.AddV2(x=y, y=x)


def onnx_chain(length):
    make = onnx.helper
    nodes = [make.make_node("Add", [f"v{i}", "v0"], [f"v{i + 1}"]) for i in range(length)]
    first, last = (make.make_tensor_value_info(f"v{i}", 1, [None]) for i in (0, length))
    model = make.make_model(make.make_graph(nodes, "chain", [first], [last]))
    return onnx.reference.ReferenceEvaluator(model)


def graphs():
    ours, theirs = race(lambda: chain(CHAIN), lambda: tensorflow_chain(CHAIN), rounds=3)
    report("Adding a node / tf.raw_ops", ours / CHAIN, theirs / CHAIN)
    gc.collect()

    x, evaluator = np.float32([3, 2]), onnx_chain(CHAIN)
    run = runner(CHAIN, x)
    assert run().tolist() == evaluator.run(None, {"v0": x})[0].tolist()
    ours, theirs = race(run, lambda: evaluator.run(None, {"v0": x}), rounds=15)
    report("Running a node / onnx.reference", ours / CHAIN, theirs / CHAIN)


def runner(length, x, optimise=False):
    """Unless it is optimised, each node is one call of a kernel."""
    graph, y = chain(length)
    session = of.Session(graph, optimise=optimise)
    return lambda: session.run(y, {"x": x})


def long_chains():
    long, short = race(lambda: chain(10 * CHAIN), lambda: [chain(CHAIN) for _ in range(10)])
    report("Adding a node, 100,000 / 10,000", long / 10 / CHAIN, short / 10 / CHAIN)
    x = np.float32([3, 2])
    long, short = race(runner(10 * CHAIN, x), runner(CHAIN, x))
    report("Running a node, 100,000 / 10,000", long / 10 / CHAIN, short / CHAIN)
    long, short = race(
        lambda: runner(10 * CHAIN, x, optimise=True)(),
        lambda: [runner(CHAIN, x, optimise=True)() for _ in range(10)],
        rounds=3,
    )
    report(
        "Building, optimising and running, 100,000 / 10,000",
        long / 10 / CHAIN,
        short / 10 / CHAIN,
    )
    tracemalloc.start()
    runner(10 * CHAIN, x, optimise=True)()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    report("Peak memory for a node, built and run / 2 KiB", peak / 10 / CHAIN, 2048, "KiB", 2**-10)


def imports():
    """With bytecode on disk for both, as an installed package has."""
    with tempfile.TemporaryDirectory() as cache:
        python = [sys.executable, "-E", "-X", f"pycache_prefix={cache}", "-c"]

        def importing(module):
            return lambda: subprocess.run([*python, f"import {module}"], check=True)

        ours, theirs, bare = race(*map(importing, ("opforge", "numpy", "sys")), rounds=15)
    report("import opforge / import numpy", ours - bare, theirs - bare, "ms", 1e3)


def declarations():
    """All of TensorFlow's ops, in a new process, so that building the parser counts too."""
    buffer = pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    rows = []
    for proto in op_def_pb2.OpList.FromString(buffer).op:
        op = of.OpDef.from_dict(json_format.MessageToDict(proto, preserving_proto_field_name=True))
        rows.append(
            [op.name, *(list(map(str, part)) for part in (op.attrs, op.inputs, op.outputs))]
        )
    ours, theirs = [], []
    for attempt in range(5):
        command = [sys.executable, "-c", DECLARE_ALL]
        ours.append(float(subprocess.check_output(command, input=json.dumps(rows), text=True)))
        began = time.perf_counter()
        for number in range(200):
            torch_op(f"op_{attempt}_{number}")
        theirs.append((time.perf_counter() - began) / 200)
    report(f"Declaring an op, over {len(rows)} / custom_op", min(ours), min(theirs))


if __name__ == "__main__":
    start()
    for benchmark in (eager_calls, graphs, long_chains, imports, declarations):
        benchmark()
