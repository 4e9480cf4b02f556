"""The route that CUDA tensors take, with CPU tensors and a stand-in for CuPy in their place."""

import contextlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import cupy_stand_in
import opforge as of
from declaring import declare, raises, unary
from opforge.bridges.torch import cuda, direct


@pytest.fixture
def entered():
    """The devices and streams that are current, outermost first."""
    return []


@pytest.fixture
def _cpu_as_gpu(monkeypatch):
    monkeypatch.setattr(direct, "is_plain", lambda tensor: False)
    monkeypatch.setattr(cuda, "gpu_of", lambda inputs: torch.device("cpu"))
    monkeypatch.setattr(cuda, "require_one_device", lambda *args: None)


@pytest.fixture
def cupy(monkeypatch, entered, _cpu_as_gpu):
    def context(library):
        @contextlib.contextmanager
        def enter(what):
            entered.append((library, what))
            yield
            entered.pop()

        return enter

    stream = SimpleNamespace(from_external=context("cupy stream"))
    cupy_cuda = SimpleNamespace(Device=context("cupy device"), Stream=stream)
    monkeypatch.setattr(cupy_stand_in, "cuda", cupy_cuda, raising=False)
    monkeypatch.setattr(torch.cuda, "device", context("torch device"))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: f"stream of {device}")
    monkeypatch.setattr(cuda, "_has_cupy", lambda: True)
    with cupy_stand_in.installed() as cupy:
        cupy.transfers.clear()
        yield cupy


def test_a_kernel_works_on_the_tensors_own_memory_and_stream(cupy, entered):
    op, seen = unary(types="{float}"), {}

    @op.kernel(device="cuda")
    def double(x):
        y = x * 2
        seen.update(x=x.memory.ctypes.data, y=y.memory.ctypes.data, contexts=list(entered))
        return y

    x = torch.arange(6.0)
    y = op(x)
    assert y.tolist() == [0, 2, 4, 6, 8, 10]
    assert (seen["x"], seen["y"], cupy.transfers) == (x.data_ptr(), y.data_ptr(), [])
    assert [library for library, _ in seen["contexts"]][:2] == ["torch device", "cupy device"]
    assert seen["contexts"][2] == ("cupy stream", "stream of cpu")


@pytest.mark.parametrize("key", [np.s_[::-1], np.s_[1:], np.s_[:, ::2], np.s_[1, 1, ...]], ids=str)
def test_a_result_is_contiguous_and_aligned(cupy, key):
    op = unary(types="{float}")
    op.kernel(device="cuda")(lambda x: (x * 1)[key])
    x = torch.arange(9.0).reshape(3, 3)
    y = op(x)
    assert (y.is_contiguous(), y.data_ptr() % 16) == (True, 0)
    assert y.tolist() == x.numpy()[key].tolist()


def test_standard_ops_and_their_gradients_stay_on_the_device(cupy):
    def loss(functions, x, w):
        return functions.sum(functions.tanh(functions.reshape(x, [2, 3])) * w, 0)

    x, w = torch.randn(6, requires_grad=True), torch.randn(3, requires_grad=True)
    ours, theirs = (torch.autograd.grad(loss(f, x, w).sum(), [x, w]) for f in (of.ops, torch))
    torch.testing.assert_close(ours, theirs)
    assert cupy.transfers == []
    assert of.ops.shape(x).tolist() == [6]


def test_an_op_without_a_cuda_kernel_runs_on_the_host(cupy):
    op = unary(lambda x: np.cumsum(x, dtype=x.dtype), types="{float}")
    assert op(torch.ones(3)).tolist() == [1, 2, 3]


@pytest.mark.usefixtures("_cpu_as_gpu")
def test_a_users_cuda_kernel_is_not_passed_over_for_want_of_cupy(monkeypatch):
    op = unary(lambda x: x, types="{float}")
    op.kernel(device="cuda")(lambda x: x)
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(cuda, "_has_cupy", lambda: False)
    with raises(of.OpForgeError, 'pip install ".[cuda]"'):
        op(torch.ones(1))


def test_tensors_on_different_devices_are_refused():
    op = declare(inputs=["x: float[...]", "y: float[...]"], outputs=["z: float[...]"])
    with FakeTensorMode():
        on_gpu = torch.empty(2, device="cuda:0")
        assert op(on_gpu, torch.empty(())).device == on_gpu.device
        with raises(of.ValidationError, "My", "x is on cuda:0, y is on cpu"):
            op(on_gpu, torch.empty(2))
