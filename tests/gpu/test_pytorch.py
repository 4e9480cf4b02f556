"""These need PyTorch and a real GPU."""

import runpy
from pathlib import Path

import pytest

import opforge as of
from declaring import unary


@pytest.fixture
def torch(real_cupy):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    return torch


@pytest.mark.parametrize("is_default_stream", [True, False])
def test_a_kernel_gets_the_tensors_memory_and_stream(torch, real_cupy, is_default_stream):
    op, seen = unary(types="{float}"), {}

    @op.kernel(device="cuda")
    def double(x):
        y = x * 2
        seen.update(x=x.data.ptr, y=y.data.ptr, stream=real_cupy.cuda.get_current_stream().ptr)
        return y

    stream = torch.cuda.default_stream() if is_default_stream else torch.cuda.Stream()
    with torch.cuda.stream(stream):
        x = torch.zeros(1 << 20, device="cuda")
        torch.cuda._sleep(100_000_000)  # a kernel on another stream would now run too early
        y = op(x.add_(1))
        assert y.sum().item() == 2 << 20
    assert seen == {"x": x.data_ptr(), "y": y.data_ptr(), "stream": stream.cuda_stream}


def test_a_tensor_shares_memory_both_ways(torch):
    source = torch.zeros(2, device="cuda")
    tensor = of.Tensor.from_dlpack(source)
    assert (tensor.device, torch.from_dlpack(tensor).data_ptr()) == ("cuda", source.data_ptr())


def test_literals_follow_the_tensors(torch):
    result = of.ops.sum(of.ops.mul(torch.ones(2, 2, device="cuda"), [1, 2]), 0)
    assert (result.is_cuda, result.tolist()) == (True, [2, 4])


def test_the_example(torch, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/rms_norm_cuda.py"), None, "__main__")
    assert "agree with PyTorch's on cuda" in capsys.readouterr().out


def test_the_triton_example(torch, capsys):
    pytest.importorskip("triton", reason="Triton is not installed")
    runpy.run_path(str(Path(__file__).parents[2] / "examples/rms_norm_triton.py"), None, "__main__")
    assert "agree with PyTorch's on cuda" in capsys.readouterr().out
