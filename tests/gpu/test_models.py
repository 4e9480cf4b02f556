"""These need a real GPU, and the extra `peers` to fetch and export the models."""

import pytest

from models_on_devices import check_model


@pytest.fixture
def pretrained(real_cupy):
    return pytest.importorskip("pretrained", reason="the extra `peers` is not installed")


def test_resnet18(pretrained, tmp_path):
    path = pretrained.export_resnet18(tmp_path / "resnet18.onnx")
    check_model(path, "logits", [pretrained.images(1), pretrained.images(8)], "cuda")


def test_minilm(pretrained):
    batches = [pretrained.tokens(1, 128), pretrained.tokens(3, 9)]
    check_model(pretrained.minilm(), "last_hidden_state", batches, "cuda")
