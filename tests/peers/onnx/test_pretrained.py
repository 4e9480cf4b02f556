"""Pretrained models against ONNX Runtime, as loaded and after being saved again."""

import numpy as np
import onnx
import pytest
import torch

import opforge as of
import pretrained
from onnx_models import runtime


def check(path, folder, batches):
    original, graph = runtime(path), of.load_graph(path)
    names = [info.name for info in original.get_outputs()]
    of.save_graph(graph, folder / "again.onnx")
    onnx.checker.check_model(folder / "again.onnx", full_check=True)
    sessions = of.Session(graph), of.Session(of.load_graph(folder / "again.onnx"))
    again = runtime(folder / "again.onnx")
    assert [x.shape for x in again.get_inputs()] == [x.shape for x in original.get_inputs()]
    assert again.get_outputs()[0].shape == original.get_outputs()[0].shape
    runners = *sessions, again
    for feeds in batches:
        (expected,) = original.run(names, feeds)
        for runner in runners:
            np.testing.assert_allclose(runner.run(names, feeds)[0], expected, 0, 1e-4, strict=True)


def test_minilm(tmp_path):
    sizes = (1, 1), (1, 9), (3, 32), (2, 128)
    check(pretrained.minilm(), tmp_path, [pretrained.tokens(*size) for size in sizes])


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"dynamic_shapes": [{0: "batch"}]},
        {"dynamo": False, "opset_version": 11, "dynamic_axes": {"images": [0]}},
    ],
    ids=["torch.export", "TorchScript"],
)
@pytest.mark.filterwarnings("ignore:No names were found")
def test_resnet18(options, tmp_path):
    model, path = pretrained.resnet18(), tmp_path / "resnet.onnx"
    example = (torch.zeros(2, 3, 224, 224),)
    torch.onnx.export(model, example, path, input_names=["images"], verbose=False, **options)
    images = np.random.default_rng(0).normal(size=(3, 3, 224, 224)).astype(np.float32)
    check(path, tmp_path, [{"images": images[:1]}, {"images": images}])


def test_a_piper_voice_with_its_noise_off():
    path = pretrained.piper_voice()
    original, session = runtime(path), of.Session(of.load_graph(path))
    hello = [1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]
    for phonemes, slowness in (hello, 1), (hello[:7], 1.3):
        feeds = {
            "input": np.int64([phonemes]),
            "input_lengths": np.int64([len(phonemes)]),
            "scales": np.float32([0, slowness, 0]),
        }
        (expected,) = original.run(["output"], feeds)
        assert abs(expected).max() > 0.05
        np.testing.assert_allclose(session.run("output", feeds), expected, 0, 1e-4, strict=True)
