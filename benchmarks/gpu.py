"""The device `cuda` against eager PyTorch on the same GPU, in float32 with TF32 off.

    python benchmarks/gpu.py

Inputs and results stay on the GPU, and each run is timed until the GPU has finished it.
"""

import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import opforge as of

ROOT = Path(__file__).parents[1]
sys.path += [str(ROOT / "tests"), str(ROOT / "examples")]
import pretrained  # noqa: E402

Run = Callable[[], Any]

WARM_UP, ROUNDS, RUNS_PER_ROUND = 5, 5, 20


def race(ours: Run, theirs: Run) -> tuple[float, float]:
    """The median seconds of each. They take turns, so that noise falls on both alike."""

    def finish(run: Run) -> None:
        run()
        torch.cuda.synchronize()  # for the whole GPU, and so for CuPy's work too

    times: dict[Run, list[float]] = {ours: [], theirs: []}
    for _ in range(ROUNDS):
        for run, taken in times.items():
            runs = timeit.repeat(partial(finish, run), repeat=WARM_UP + RUNS_PER_ROUND, number=1)
            taken += runs[WARM_UP:]
    return statistics.median(times[ours]), statistics.median(times[theirs])


def on_gpu(path: Path, output: str, feeds: dict[str, Any]) -> Run:
    with of.device("cuda"):
        session = of.Session(of.load_graph(path))
    return partial(session.run, output, {k: of.Tensor(v).to("cuda") for k, v in feeds.items()})


def check(found: Any, expected: Any) -> None:
    np.testing.assert_allclose(of.Tensor(found).to("cpu").data, expected, 0, 1e-3, strict=True)


def resnet18(batch: int) -> tuple[float, float]:
    feeds = pretrained.images(batch)
    with tempfile.TemporaryDirectory() as folder:
        ours = on_gpu(pretrained.export_resnet18(Path(folder, "resnet18.onnx")), "logits", feeds)
    theirs = partial(pretrained.resnet18().cuda(), torch.from_numpy(feeds["images"]).cuda())
    check(ours(), theirs().detach().cpu().numpy())
    return race(ours, theirs)


def minilm() -> tuple[float, float]:
    """PyTorch runs an encoder of the same sizes with random weights, so the CPU is the check."""
    path, output, feeds = pretrained.minilm(), "last_hidden_state", pretrained.tokens(1, 128)
    ours = on_gpu(path, output, feeds)
    check(ours(), of.Session(of.load_graph(path)).run(output, feeds))
    layer = nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu", batch_first=True)
    encoder = nn.Sequential(
        nn.Embedding(30522, 384), nn.LayerNorm(384), nn.TransformerEncoder(layer, 6)
    )
    return race(ours, partial(encoder.eval().cuda(), torch.from_numpy(feeds["input_ids"]).cuda()))


def rms_norm() -> tuple[float, float]:
    from rms_norm_cuda import RmsNorm  # it imports CuPy

    x, w = torch.randn(4096, 1024).cuda(), torch.randn(1024).cuda()
    ours, theirs = partial(RmsNorm, x, w), partial(nn.functional.rms_norm, x, [1024], w, 1e-6)
    torch.testing.assert_close(ours(), theirs())
    return race(ours, theirs)


ROWS = {
    "ResNet-18, batch 1": partial(resnet18, 1),
    "ResNet-18, batch 8": partial(resnet18, 8),
    "MiniLM, 128 tokens": minilm,
    "The example's RmsNorm on PyTorch's tensors, 4096 x 1024": rms_norm,
}


def main() -> None:
    if not torch.cuda.is_available():
        print("cuda: nothing was measured, since PyTorch finds no GPU")
        return
    try:
        of.device("cuda")
    except of.OpForgeError as error:
        print(f"cuda: nothing was measured: {error}")
        return
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| Work | opforge | PyTorch | Ratio |\n|---|--:|--:|--:|")
    for name, measure in ROWS.items():
        with torch.no_grad():
            ours, theirs = measure()
        print(f"| {name} | {ours * 1e3:.2f} ms | {theirs * 1e3:.2f} ms | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
