"""ResNet-18 and MiniLM with their trained weights, and inputs for them."""

import warnings

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn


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


def resnet18():
    model = ResNet18().eval()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model


def export_resnet18(path):
    """As an ONNX model from `images`, of any batch size, to `logits`."""
    names = {"input_names": ["images"], "output_names": ["logits"]}
    example, shapes = (torch.zeros(2, 3, 224, 224),), [{0: "batch"}]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(resnet18(), example, path, dynamic_shapes=shapes, verbose=False, **names)
    return path


def images(size):
    return {"images": np.random.default_rng(0).normal(size=(size, 3, 224, 224)).astype(np.float32)}


def minilm():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def tokens(size, length):
    """The first sentence has the full length, and the others are padded."""
    random = np.random.default_rng(0)
    lengths = [length, *random.integers(1, length + 1, size - 1)]
    return {
        "input_ids": random.integers(30522, size=(size, length)),
        "attention_mask": (np.arange(length) < np.c_[lengths]).astype(np.int64),
        "token_type_ids": random.integers(2, size=(size, length)),
    }


def piper_voice():
    path = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return hf_hub_download("rhasspy/piper-voices", path)
