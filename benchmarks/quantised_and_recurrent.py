"""Quantised and recurrent models with the extra `fast`, against ONNX Runtime, on 2 threads each.

    python benchmarks/quantised_and_recurrent.py [WORD...]

Prints a Markdown table, with just the rows whose names have one of the words if any is given.
"""

# ruff: noqa: I001 (`models` sets the libraries' thread counts, so it is imported first)
from models import checked_race, onnx_runs, race

import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download

import pretrained


def minilm(folder: Path, batch: int, tokens: int) -> tuple[float, float]:
    """Single values differ by a level here and there, so the check is of each token's direction."""
    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    ours, theirs = onnx_runs(path, pretrained.tokens(batch, tokens))
    found, expected = (y / np.linalg.norm(y, axis=-1, keepdims=True) for y in (ours(), theirs()))
    np.testing.assert_array_less(0.97, np.vecdot(found, expected))
    return race(ours, theirs)


def recurrent(folder: Path, kind: type, width: int, batch: int) -> tuple[float, float]:
    torch.manual_seed(0)
    x, path = torch.randn(100, batch, width), folder / "layers.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(kind(width, width, 2), (x,), path, input_names=["x"], dynamo=False)
    return checked_race(*onnx_runs(path, {"x": x.numpy()}), tolerance=1e-5)


ROWS = {
    "Quantised MiniLM, 128 tokens": partial(minilm, batch=1, tokens=128),
    "Quantised MiniLM, 16 tokens": partial(minilm, batch=1, tokens=16),
    "Quantised MiniLM, 128 tokens, batch 8": partial(minilm, batch=8, tokens=128),
    **{
        f"Two-layer {kind.__name__}, width {width}, 100 steps, batch {batch}": partial(
            recurrent, kind=kind, width=width, batch=batch
        )
        for kind, width, batch in [
            (torch.nn.LSTM, 256, 1),
            (torch.nn.LSTM, 256, 16),
            (torch.nn.LSTM, 32, 1),
            (torch.nn.GRU, 256, 1),
        ]
    },
}

if __name__ == "__main__":
    print("| Work | opforge | ONNX Runtime | Ratio |\n|---|--:|--:|--:|")
    for name, measure in ROWS.items():
        if any(word.lower() in name.lower() for word in sys.argv[1:] or [""]):
            with tempfile.TemporaryDirectory() as folder:
                ours, theirs = measure(Path(folder))
            print(f"| {name} | {ours * 1e3:.2f} ms | {theirs * 1e3:.2f} ms | {ours / theirs:.2f} |")
