"""When CuPy is imported, and what is said when it or a GPU is missing."""

import subprocess
import sys

import pytest

import cupy_stand_in
import opforge as of
from declaring import raises, unary
from opforge.data import libraries as devices

USES = [
    lambda: of.Tensor([1]).to("cuda"),
    lambda: of.device("cuda"),
    lambda: of.Graph().add_node(of.ops.no_op, [], {}, "node", device="cuda"),
]


@pytest.fixture
def _without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.delitem(devices._devices, "cuda", raising=False)


@pytest.mark.usefixtures("_without_cupy")
@pytest.mark.parametrize("use", USES)
def test_a_missing_cupy_gives_the_command_that_installs_it(use):
    with raises(of.OpForgeError, "needs cupy", 'pip install ".[cuda]"'):
        use()


@pytest.mark.usefixtures("_without_cupy")
def test_an_op_with_a_cuda_kernel_is_checked_without_cupy():
    op = unary(lambda x: -x, types="{float}")
    op.kernel(device="cuda")(lambda x: -x)
    assert "for device cuda, was not run" in str(of.check_op(op))


@pytest.mark.parametrize("use", USES)
def test_a_missing_gpu_is_named(use, monkeypatch):
    monkeypatch.setattr(cupy_stand_in, "is_available", lambda: False)
    with cupy_stand_in.installed(), raises(of.ValidationError, "NVIDIA GPU", "CuPy finds none"):
        use()


def test_the_device_is_built_in():
    with raises(of.RegistrationError, "device cuda is built in"):
        of.register_device("cuda", array_type=set, namespace=0, from_numpy=0, to_numpy=0)


def test_an_array_alone_brings_the_device_and_its_kernels():
    with cupy_stand_in.installed() as cupy:
        assert "cuda" not in devices._devices
        assert type(of.ops.neg(cupy.ones(1))) is cupy.ndarray


def test_dlpack_shares_memory_with_a_cuda_array():
    with cupy_stand_in.installed() as cupy:
        source = cupy.ones(2)
        source.__dlpack_device__ = lambda: (2, 0)
        tensor = of.Tensor.from_dlpack(source)
        assert tensor.device == "cuda"
        assert cupy.may_share_memory(tensor.data, source)


def test_weights_go_to_the_device_once():
    with cupy_stand_in.installed() as cupy:
        with of.device("cuda"), of.Graph() as graph:
            x = of.placeholder("float32", [None, 3])
            y = of.ops.reshape(x * [1, 2, 3], of.ops.shape(x) * 1)
            z = -y
        session, data = of.Session(graph), cupy.ones((2, 3), "float32")
        cupy.transfers.clear()
        for fetch in y, y, z:
            session.run(fetch, {x: data})
        assert cupy.transfers == [("up", (3,))]


def test_nothing_else_imports_cupy(tmp_path):
    (tmp_path / "cupy.py").write_text("raise SystemExit('CuPy was imported')")
    program = """
import sys, opforge as of
op = of.register_op("My").input("x: float").output("y: float")
op.kernel(device="cuda")(lambda x: x)
with of.device("cpu"), of.Graph() as graph:
    y = of.ops.relu(of.constant([1.0]))
of.Session(graph).run(y)
sys.exit(bool({"opforge_kernels.cuda", "array_api_compat"} & sys.modules.keys()))
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
