"""Pretrained models against ONNX Runtime, as loaded and after being saved again."""

import numpy as np
import onnx
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

import opforge as of
from onnx_models import runtime


def check(path, folder, batches):
    original, graph = runtime(path), of.load_graph(path)
    names = [info.name for info in original.get_outputs()]
    of.save_graph(graph, folder / "again.onnx")
    onnx.checker.check_model(folder / "again.onnx", full_check=True)
    sessions = of.Session(graph), of.Session(of.load_graph(folder / "again.onnx"))
    runners = *sessions, runtime(folder / "again.onnx")
    for feeds in batches:
        (expected,) = original.run(names, feeds)
        for runner in runners:
            np.testing.assert_allclose(runner.run(names, feeds)[0], expected, 0, 1e-4, strict=True)


def test_minilm(tmp_path):
    random = np.random.default_rng(0)

    def batch(size, length):
        lengths = [length, *random.integers(1, length + 1, size - 1)]
        return {
            "input_ids": random.integers(30522, size=(size, length)),
            "attention_mask": (np.arange(length) < np.c_[lengths]).astype(np.int64),
            "token_type_ids": random.integers(2, size=(size, length)),
        }

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    check(path, tmp_path, [batch(1, 1), batch(1, 9), batch(3, 32), batch(2, 128)])


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        shrinking = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shrinking) if stride > 1 else nn.Identity()

    def forward(self, x):
        inner = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(inner)) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64, 1), Block(64, 64, 1))
        self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(width // 2, width, 2), Block(width, width, 1))
            for width in (128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, images):
        x = nn.functional.max_pool2d(self.bn1(self.conv1(images)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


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
    model, path = ResNet18().eval(), tmp_path / "resnet.onnx"
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    example = (torch.zeros(2, 3, 224, 224),)
    torch.onnx.export(model, example, path, input_names=["images"], verbose=False, **options)
    images = np.random.default_rng(0).normal(size=(3, 3, 224, 224)).astype(np.float32)
    check(path, tmp_path, [{"images": images[:1]}, {"images": images}])
