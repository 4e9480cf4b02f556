"""A compiled kernel in PyTorch: eagerly, in compiled code, and in a built library."""

import contextlib
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import opforge as of
from bridged_ops import normal, rms
from declaring import declare, raises
from native_ops import ATTR_CASES, cpp, root, root_with_formula, scale_by, spell, swell, swell_in
from opforge.bridges.torch.custom_op import TorchOp
from opforge.releases import is_at_least

pytestmark = pytest.mark.needs(program="c++")
EXAMPLE = Path(__file__).parents[3] / "examples" / "rms_norm_cpp.py"
built_in = swell_in(torch, torch.sum)


def compiled(function, backend="aot_eager", **options):
    torch.compiler.reset()
    return torch.compile(lambda *args: function(*args), fullgraph=True, backend=backend, **options)


@contextlib.contextmanager
def without_python():
    """The op's kernels in Python are out of reach."""
    with mock.patch.object(TorchOp, "compute", None), mock.patch.object(TorchOp, "record", None):
        yield


def leaves(*shapes):
    return [torch.tensor(normal(*x, seed=i), requires_grad=True) for i, x in enumerate(shapes)]


def results(function, inputs):
    y, sums = function(*inputs)
    return y, sums, *torch.autograd.grad(y.square().sum() + sums.sin().sum(), inputs)


@pytest.mark.parametrize("shapes", [[(2, 3), (3,)], [(0, 3), (3,), (3,)]], ids=str)
def test_eagerly_and_under_transforms(shapes):
    op, inputs = swell(), leaves(*shapes)
    assert_close(results(op, inputs), results(built_in, inputs))
    x, *rest = (tensor.detach() for tensor in inputs)
    for transform in torch.vmap, torch.func.jacrev, torch.func.jacfwd:
        assert_close(*(transform(lambda x, f=f: f(x, *rest)[1])(x) for f in (op, built_in)))


@pytest.mark.needs(torch="2.10")
@pytest.mark.parametrize(("backend", "has_bias"), [("aot_eager", False), ("inductor", True)])
def test_compiled_code_calls_no_python_forward_or_backward(backend, has_bias):
    function = compiled(swell(), backend, dynamic=True)

    def inputs(batch):
        x, *rest = leaves((batch, 3, 4, 5), (5,), (5,))
        return [x.contiguous(memory_format=torch.channels_last), *rest[: 1 + has_bias]]

    results(function, inputs(2))
    with without_python():
        found = results(function, inputs(6))
    assert_close(found, results(built_in, inputs(6)), rtol=1e-4, atol=1e-4)
    assert found[0].is_contiguous(memory_format=torch.channels_last)


def test_an_eager_result_is_laid_out_and_resizable_and_a_bad_call_is_refused():
    op, (x, w) = swell(), (tensor.detach() for tensor in leaves((2, 3, 4, 5), (5,)))
    x = x.contiguous(memory_format=torch.channels_last)
    assert_close(y := op(x, w).y, built_in(x, w)[0], check_stride=True)
    assert y.untyped_storage().resizable()
    with raises(of.ValidationError, "Swell: d is 5 in x but 2 in w"):
        op(x, w[:2])


def test_under_autocast_and_in_bfloat16():
    x, w = (tensor.detach().bfloat16() for tensor in leaves((2, 3), (3,)))
    function = compiled(swell())
    assert_close(function(x, w)[0], built_in(x, w)[0], rtol=0.02, atol=0.02)
    with torch.autocast("cpu"):
        assert_close(function(x, w.float())[0], built_in(x.float(), w.float())[0])


@pytest.mark.parametrize("attrs", ATTR_CASES)
def test_every_plain_kind_of_attr(attrs):
    op, x = spell(), torch.zeros(())
    for other in {"i": 7, "of": None}, {}:
        assert op(x, **attrs | other).tolist() == op(x.numpy(), **attrs | other).tolist()
    function = compiled(lambda x: op(x, **attrs))
    function(x)
    with without_python() if is_at_least("torch", "2.10") else contextlib.nullcontext():
        assert function(x).tolist() == op(x.numpy(), **attrs).tolist()


def test_an_exception_names_the_op_and_a_check_in_python_is_called_back():
    for requires_grad in False, True:
        with raises(of.KernelError, "Root: kernel root at"):
            root()(torch.full([2], -1.0, requires_grad=requires_grad))
    function = compiled(root())
    function(torch.ones(2))
    with without_python(), raises(RuntimeError, "Root: kernel root raised"):
        function(-torch.ones(2))
    checked = root(check=lambda x: x[0] > 1)
    assert compiled(checked)(torch.full([2], 4.0)).tolist() == [2, 2]
    assert "is in Python" in checked.explain(torch.ones(2))


def test_an_edited_kernel_takes_effect(tmp_path):
    function = compiled(op := scale_by(2, tmp_path))
    assert function(torch.ones(())) == 2
    scale_by(3, tmp_path, op)
    assert function(torch.ones(())) == 3


def test_an_op_that_no_library_could_hold_is_not_deployable():
    op = declare(inputs=["x: float[n]"], outputs=["y: float[n]"])
    op.kernel(cpp("root"), label="mine")
    with of.deployable(), raises(Exception, "My", "no built library has an op of its name"):
        compiled(op.using("mine"))(torch.ones(2))


def test_deployable_takes_the_compiled_kernel_unless_told_not_to():
    op = root_with_formula(name="TorchRoot")
    function = compiled(op)
    for is_allowed, expected in (True, 2), (False, -2):
        with of.deployable(compiled=is_allowed):
            assert function(torch.full([1], 4.0)).item() == expected


EXPORTING = """
import runpy, sys, torch, opforge as of
RmsNorm = runpy.run_path(sys.argv[1])["RmsNorm"]

class Model(torch.nn.Module):
    def forward(self, x, w):
        return RmsNorm((x * 2).t(), w, eps=0.5) + 1

with of.deployable():
    sizes = [{1: torch.export.Dim("batch")}, None]
    program = torch.export.export(Model(), (torch.ones(4, 3), torch.ones(4)), dynamic_shapes=sizes)
    torch.export.save(program, "model.pt2")
    torch._inductor.aoti_compile_and_package(program, package_path="package.pt2")
"""
SERVING = """
import sys
sys.modules["opforge"] = None
import numpy as np, pytest, torch, torch._inductor.codecache
torch.ops.load_library("ops.so")
x, w = (torch.tensor(np.load(f"{name}.npy")) for name in "xw")
models = torch.export.load("model.pt2").module(), torch._inductor.aoti_load_package("package.pt2")
np.save("y.npy", [model(x, w).numpy() for model in models])

op = torch.ops.opforge.RmsNorm
assert op(x.t().double(), w.double()).stride() == x.t().stride()
for args, message in [
    ((x, w), "RmsNorm: d is 5 in x but 4 in w"),
    ((w, w, -1.0), "RmsNorm: attr eps is -1.0, but must be > 0"),
    ((w.long(), w), "RmsNorm: attr T is int64, but must be one of float32, float64"),
]:
    with pytest.raises(ValueError, match=message):
        op(*args)
"""


def test_a_built_library_runs_a_program_and_a_package_without_opforge(tmp_path):
    x, w = normal(4, 5), normal(4)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "w.npy", w)
    build = ["-m", "opforge", "build", EXAMPLE, "--for", "torch", "--out", "ops.so"]
    for arguments in build, ["-c", EXPORTING, EXAMPLE], ["-c", SERVING]:
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
    assert_close(np.load(tmp_path / "y.npy"), np.stack([rms(x.T * 2, w, 0.5) + 1] * 2))
