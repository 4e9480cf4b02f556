"""Run a frozen TensorFlow graph that has a custom op, without TensorFlow or a compiler."""

from pathlib import Path

import numpy as np

import opforge as of

RmsNorm = (
    of.register_op("RmsNorm")
    .attr("T: {float, double}")
    .attr("eps: float > 0 = 1e-6")
    .input("x: T[..., d]")
    .output("y: T[..., d]")
)


@RmsNorm.kernel
def rms_norm(x, *, eps):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps)


if __name__ == "__main__":
    graph = of.load_graph(Path(__file__).with_name("frozen_graph.pbtxt"))
    print(of.Session(graph).run("probabilities", {"x": [[3, 4], [4, -3]]}).round(3))
