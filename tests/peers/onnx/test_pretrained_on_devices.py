"""The models on the kernels of `cuda`, without a GPU."""

import pytest

import cupy_stand_in
import pretrained
from models_on_devices import check_model
from strict_device import standard_kernels


@pytest.fixture(params=["strict", "cuda"])
def device(request):
    with standard_kernels() if request.param == "strict" else cupy_stand_in.installed():
        yield request.param


@pytest.fixture(scope="module")
def resnet18(tmp_path_factory):
    return pretrained.export_resnet18(tmp_path_factory.mktemp("model") / "resnet18.onnx")


def test_resnet18(resnet18, device):
    check_model(resnet18, "logits", [pretrained.images(1), pretrained.images(2)], device)


def test_minilm(device):
    batches = [pretrained.tokens(1, 128), pretrained.tokens(3, 9)]
    check_model(pretrained.minilm(), "last_hidden_state", batches, device)
