"""ResNet-18 at batch 1: NumPy kernels against ONNX Runtime, with the same number of threads.

    python benchmarks/resnet.py [--threads N]

Both run the pretrained network of examples/classify.py with its batch norms folded into its
convolutions: the example folds them as it builds, and ONNX Runtime as it loads.
"""

import os
import resource
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from threadpoolctl import threadpool_limits

import opforge as of

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import classify

ROUNDS, RUNS_PER_ROUND = 8, 12


def onnx_resnet18(weights: classify.Weights) -> onnx.ModelProto:
    """The network as PyTorch would export it, which also makes it a check on the example's."""
    nodes: list[onnx.NodeProto] = []

    def node(op: str, *inputs: str, **attrs: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [f"{op}{len(nodes)}"], **attrs))
        return nodes[-1].output[0]

    def convolve(x: str, conv: str, norm: str, stride: int = 1) -> str:
        pads = [weights[f"{conv}.weight"].shape[-1] // 2] * 4
        x = node("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=pads)
        parts = ("weight", "bias", "running_mean", "running_var")
        return node("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    x = node("Relu", convolve("images", "conv1", "bn1", stride=2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for name in (f"layer{layer}.{block}" for layer in (1, 2, 3, 4) for block in (0, 1)):
        stride = 2 if f"{name}.downsample.0.weight" in weights else 1
        y = node("Relu", convolve(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = convolve(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = node("Relu", node("Add", x, y))
    x = node("Flatten", node("GlobalAveragePool", x))
    logits = node("Gemm", x, "fc.weight", "fc.bias", transB=1)

    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, ["n", 3, 224, 224])],
        [helper.make_tensor_value_info(logits, onnx.TensorProto.FLOAT, ["n", 1000])],
        [numpy_helper.from_array(array, name) for name, array in weights.items() if array.ndim],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])


def with_onnx_runtime(images: Any, threads: int) -> Callable[[], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = onnx_resnet18(classify.load_weights()).SerializeToString()
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    feeds = {"images": np.ascontiguousarray(images.transpose(0, 3, 1, 2))}
    return lambda: session.run(None, feeds)[0]


def with_opforge(images: Any) -> tuple[Callable[[], Any], float]:
    """A run, and the peak megabytes above the weights that loading, building and running took."""
    before = peak_bytes()
    weights = classify.load_weights()
    weight_bytes = sum(array.nbytes for array in weights.values())
    session = of.Session(classify.resnet18(weights))
    del weights

    def run() -> Any:
        return session.run("logits", {"images": images})

    for _ in range(RUNS_PER_ROUND):
        run()
    return run, (peak_bytes() - before - weight_bytes) / 1e6


def peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def interleaved_milliseconds(*runs: Callable[[], Any]) -> list[list[float]]:
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(ROUNDS):
        for run, taken in zip(runs, times, strict=True):
            time.sleep(0.3)  # idle threads spin for a while, and would slow the other library
            run()
            taken += [
                1e3 * seconds for seconds in timeit.repeat(run, number=1, repeat=RUNS_PER_ROUND)
            ]
    return times


@click.command(help=__doc__)
@click.option("--threads", type=click.IntRange(min=1), default=os.cpu_count(), show_default=True)
def main(threads: int) -> None:
    os.environ["NUMBA_DISABLE_JIT"] = "1"  # before the first op loads the kernels
    threadpool_limits(threads)
    images = classify.prepare(classify.cat())
    ours, megabytes = with_opforge(images)  # first, since a peak cannot be reset
    theirs = with_onnx_runtime(images, threads)
    np.testing.assert_allclose(ours(), theirs(), atol=1e-3)

    our_times, their_times = interleaved_milliseconds(ours, theirs)
    print(f"ResNet-18, batch 1, threads: {threads}")
    print(f"{'':8}{'opforge':>10}{'ONNX Runtime':>15}{'ratio':>8}")
    for label, summary in [("fastest", min), ("median", statistics.median)]:
        our, their = summary(our_times), summary(their_times)
        print(f"{label:8}{our:7.1f} ms{their:12.1f} ms{our / their:8.2f}")
    print(f"peak memory above the weights: {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
