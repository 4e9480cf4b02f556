"""Whole models with the extra `fast`, against ONNX Runtime and TensorFlow, on 2 threads each.

    python benchmarks/models.py [--chart FILE] [ROW...]

Prints a Markdown table, and draws it if every row was run. A ROW is a word of a row's name.
"""

# ruff: noqa: E402 (the libraries read their thread counts as they are imported)
import os

THREADS = 2
for _library in ("NUMBA", "OMP", "OPENBLAS"):
    os.environ[f"{_library}_NUM_THREADS"] = str(THREADS)
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import gc
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import matplotlib
import numpy as np
import onnx
import onnxruntime
import resnet
import tensorflow as tf
from matplotlib.figure import Figure

import opforge as of

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
import keras_models
import language_models
import pretrained

Run = Callable[[], Any]

FIRST_RESULT = """
import sys
import numpy as np
import opforge as of
model, output, images, logits = sys.argv[1:]
np.save(logits, of.Session(of.load_graph(model)).run(output, {"images": np.load(images)}))
"""


def race(ours: Run, theirs: Run, rounds: int = 8, runs: int = 15) -> tuple[float, float]:
    """The median seconds of each. They take turns, so that noise falls on both alike."""
    times: dict[Run, list[float]] = {ours: [], theirs: []}
    for _ in range(rounds):
        for run, taken in times.items():
            time.sleep(0.3)  # idle threads spin for a while, and would slow the other library
            run()
            taken += timeit.repeat(run, gc.enable, repeat=runs, number=1)
    return statistics.median(times[ours]), statistics.median(times[theirs])


def checked_race(ours: Run, theirs: Run, tolerance: float, runs: int = 15) -> tuple[float, float]:
    np.testing.assert_allclose(ours(), theirs(), rtol=0, atol=tolerance, strict=True)
    return race(ours, theirs, runs=runs)


def onnx_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def onnx_runs(path: Path, feeds: dict[str, Any]) -> tuple[Run, Run]:
    theirs = onnx_session(path)
    ours, output = of.Session(of.load_graph(path)), theirs.get_outputs()[0].name
    return partial(ours.run, output, feeds), lambda: theirs.run(None, feeds)[0]


def graph_def_runs(folder: Path, graph_def: Any, output: str, feeds: Any) -> tuple[Run, Run]:
    path = folder / "graph.pb"
    path.write_bytes(graph_def.SerializeToString())
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=THREADS, inter_op_parallelism_threads=1
    )
    theirs = tf.compat.v1.Session(graph=graph, config=config)
    ours = of.Session(of.load_graph(path))
    return partial(ours.run, output, feeds), partial(theirs.run, output, feeds)


def resnet_and_images(folder: Path, batch: int) -> tuple[Path, Any]:
    path = folder / "resnet18.onnx"
    onnx.save(resnet.onnx_resnet18(resnet.classify.load_weights()), path)
    (cat,) = resnet.classify.prepare(resnet.classify.cat())
    return path, np.array([np.roll(cat, 8 * i, axis=1).transpose(2, 0, 1) for i in range(batch)])


def resnet18(folder: Path, batch: int) -> tuple[float, float]:
    path, images = resnet_and_images(folder, batch)
    return checked_race(*onnx_runs(path, {"images": images}), tolerance=1e-3)


def minilm(folder: Path) -> tuple[float, float]:
    return checked_race(*onnx_runs(pretrained.minilm(), pretrained.tokens(1, 128)), tolerance=1e-4)


def minilm_in_float16(folder: Path) -> tuple[float, float]:
    paths = language_models.minilm_in_float16(folder / "half.onnx"), pretrained.minilm()
    sessions = [of.Session(of.load_graph(path)) for path in paths]
    runs = [partial(x.run, "last_hidden_state", pretrained.tokens(1, 128)) for x in sessions]
    return checked_race(*runs, tolerance=1e-2)


def decoding(folder: Path, dynamo: bool) -> tuple[float, float]:
    """Each side goes on from its own cache, so no length comes twice."""
    path = language_models.export_decoder(folder / "decoder.onnx", dynamo)

    def stepper(run: Callable[[Any], Any]) -> Run:
        feeds, mask = language_models.feeds(1, 1, 1), np.ones((1, 1024), np.int64)

        def step() -> Any:
            logits, keys, values = run(feeds)
            length = keys.shape[2] + 1
            feeds.update(past_keys=keys, past_values=values, attention_mask=mask[:, :length])
            return logits

        return step

    ours = partial(of.Session(of.load_graph(path)).run, language_models.OUTPUTS)
    theirs = partial(onnx_session(path).run, None)
    return checked_race(stepper(ours), stepper(theirs), tolerance=1e-4, runs=31)


def mobilenet(folder: Path) -> tuple[float, float]:
    photos = keras_models.photos()
    frozen = keras_models.frozen_model("MobileNetV2", photos)
    feeds = {frozen.inputs[0].name: photos[:1]}
    runs = graph_def_runs(folder, frozen.graph.as_graph_def(), frozen.outputs[0].name, feeds)
    return checked_race(*runs, tolerance=1e-3)


def chain(folder: Path) -> tuple[float, float]:
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None])
        y = tf.nn.relu(x * 1.5 + 0.25) * x - 2
    feeds = {x.name: np.random.default_rng(0).standard_normal(4 << 20, np.float32)}
    return checked_race(*graph_def_runs(folder, graph.as_graph_def(), y.name, feeds), tolerance=0)


def first_result(folder: Path) -> tuple[float, float]:
    path, images = resnet_and_images(folder, batch=1)
    np.save(folder / "images.npy", images)
    reference = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    arguments = path, reference.get_outputs()[0].name, folder / "images.npy", folder / "logits.npy"

    # Both sides have their bytecode cached, whatever this environment's settings.
    variables = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}

    def python(*command: Any) -> Run:
        options = {"env": os.environ | variables, "check": True, "capture_output": True}
        return partial(subprocess.run, [sys.executable, "-c", *command], **options)

    times = race(python(FIRST_RESULT, *arguments), python("import tensorflow"), rounds=1, runs=5)
    (expected,) = reference.run(None, {"images": images})
    np.testing.assert_allclose(np.load(arguments[-1]), expected, rtol=0, atol=1e-3)
    return times


class Row(NamedTuple):
    name: str
    peer: str
    measure: Callable[[Path], tuple[float, float]]


ROWS = [
    Row("ResNet-18, batch 1", "ONNX Runtime", partial(resnet18, batch=1)),
    Row("ResNet-18, batch 8", "ONNX Runtime", partial(resnet18, batch=8)),
    Row("MiniLM, 128 tokens", "ONNX Runtime", minilm),
    Row("MiniLM in float16", "its own float32", minilm_in_float16),
    Row("Decoding step, TorchScript export", "ONNX Runtime", partial(decoding, dynamo=False)),
    Row("Decoding step, dynamo export", "ONNX Runtime", partial(decoding, dynamo=True)),
    Row("MobileNetV2", "TensorFlow's Session", mobilenet),
    Row("Elementwise chain, 4M floats", "TensorFlow's Session", chain),
    Row("New process to first result", "importing TensorFlow", first_result),
]


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{1 if seconds > 1e-3 else 2}f} ms"


def draw(ratios: dict[Row, float], path: Path) -> None:
    figure = Figure(figsize=(7.5, 0.6 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    labels = [f"{row.name}\n÷ {row.peer}" for row in ratios]
    bars = axes.barh(labels, list(ratios.values()), height=0.6, color="#2b6cb0")
    axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=9, bbox={"color": "white", "pad": 1})
    axes.axvline(1, color="#999999", linewidth=1, zorder=0)
    axes.margins(x=0.08)  # room for the longest bar's label
    axes.set_xlabel("opforge's time ÷ the peer's (less is faster)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "opforge"}):
        figure.savefig(path, metadata={"Date": None})


@click.command(help=__doc__)
@click.option("--chart", type=click.Path(path_type=Path), default=ROOT / "docs/images/models.svg")
@click.argument("words", nargs=-1, metavar="[ROW]...")
def main(chart: Path, words: tuple[str, ...]) -> None:
    rows = [row for row in ROWS if not words or any(w.lower() in row.name.lower() for w in words)]
    if not rows:
        raise click.UsageError(f"the rows are: {'; '.join(row.name for row in ROWS)}")
    # TensorFlow makes its pools once, for whatever it runs first.
    tf.config.threading.set_intra_op_parallelism_threads(THREADS)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    print("| Work | Peer | opforge | Peer's time | Ratio |")
    print("|---|---|--:|--:|--:|")
    ratios = {}
    for row in rows:
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = row.measure(Path(folder))
        ratios[row] = ours / theirs
        print(
            f"| {row.name} | {row.peer} | {milliseconds(ours)} | {milliseconds(theirs)} "
            f"| {ratios[row]:.2f} |",
            flush=True,
        )
    if rows == ROWS:
        draw(ratios, chart)


if __name__ == "__main__":
    main()
