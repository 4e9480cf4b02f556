"""A program runs the op that it was made with, and a declaration that is replaced is freed."""

import gc
import io
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch

import opforge as of
from bridged_ops import pointwise
from declaring import declare, raises, run_module
from framework_modes import torch_compile
from opforge.bridges import to_torch

pytestmark = pytest.mark.filterwarnings("ignore:The given buffer is not writable")
ONE = torch.ones(1)
CELL = """
op = of.register_op({name!r}, registry={registry}).input("x: float[n]").output("y: float[n]")
op.kernel(lambda x: x * {by})
op.gradient_kernel(lambda ctx, dy: dy * {by})
"""


class Calling(torch.nn.Module):
    def __init__(self, op):
        super().__init__()
        self.op = op

    def forward(self, x):
        return self.op(x)


def export(op):
    return torch.export.export(Calling(op), (ONE,))


def saved_name(op):
    (node,) = (node for node in export(op).graph.nodes if node.op == "call_function")
    return node.target.name()


def reloaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    return torch.export.load(file).module()


def run_cell(name, by, registry="None", module="__main__"):
    return run_module(module, CELL.format(name=name, by=by, registry=registry))["op"]


def test_a_cell_that_is_run_again_keeps_its_name_and_old_handles_their_op():
    name, ops, programs = "Again", [], []
    for by in (2, 3, 5):
        ops.append(run_cell(name, by))
        assert saved_name(ops[-1]) == f"opforge::{name}"
        programs.append(export(ops[-1]))
        assert reloaded(programs[-1])(ONE) == getattr(torch.ops.opforge, name)(ONE) == by
    assert [op(ONE).item() for op in ops] == [2, 3, 5]
    assert [program.module()(ONE).item() for program in programs] == [2, 3, 5]
    assert "temporary" in saved_name(ops[0])


def test_the_name_passes_to_a_declaration_with_other_parameters():
    old = run_cell("Grown", 2)
    overload, packet = to_torch(old).overload, torch.ops.opforge.Grown
    new = of.register_op("Grown", replace=True).attr("by: int = 7")
    new.input("x: float[n]").output("y: float[n]").kernel(lambda x, *, by: x * by)
    assert saved_name(new) == "opforge::Grown"
    assert (torch.ops.opforge.Grown(ONE, 9), reloaded(export(new))(ONE)) == (9, 7)
    assert overload(ONE) == packet(ONE) == 2


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_code_keeps_the_op_and_the_gradient_of_an_old_handle(backend):
    x, old = torch.ones(1, requires_grad=True), run_cell("Kept", 2)

    def value_and_gradient(function):
        y = function(x)
        return y.item(), torch.autograd.grad(y, x)[0].item()

    compiled = torch_compile(lambda x: old(x), backend=backend)
    assert value_and_gradient(compiled) == (2, 2)
    new = run_cell("Kept", 3)
    assert value_and_gradient(torch_compile(lambda x: old(x) + new(x), backend=backend)) == (5, 5)
    assert (value_and_gradient(compiled), value_and_gradient(new)) == ((2, 2), (3, 3))


def test_a_name_that_another_library_has_kernels_for_is_not_passed_on():
    old, library = run_cell("Claimed", 2), torch.library.Library("opforge", "IMPL")
    library.impl(saved_name(old), lambda x: x * 9, "CUDA")
    new = run_cell("Claimed", 3)
    assert "temporary" in saved_name(new)
    assert [torch_compile(op)(ONE) for op in (old, new)] == [2, 3]


def test_a_name_tells_the_registries_of_modules_apart(monkeypatch):
    for module in ("lib.a", "lib.b"):
        monkeypatch.setitem(sys.modules, module, type(sys)(module))
    a, b = (run_cell("Shared", by, "of.Registry()", f"lib.{m}") for m, by in (("a", 2), ("b", 3)))
    assert saved_name(b) == "opforge::Shared__in_lib_x2e_b"
    assert saved_name(a) == "opforge::Shared__in_lib_x2e_a"
    assert not hasattr(torch.ops.opforge, "Shared")


def test_an_op_of_the_user_shadows_the_short_name_of_a_standard_one():
    assert to_torch(of.ops.elu).overload is torch.ops.opforge.Elu.default
    standard, own = of.ops.elu, run_cell("Elu", 3)
    assert (saved_name(own), saved_name(standard)) == ("opforge::Elu", "opforge::Elu__in_standard")
    assert (torch.ops.opforge.Elu(ONE), reloaded(export(standard))(ONE)) == (3, 1)


@pytest.mark.parametrize("names", [("Twin", "Twin"), ("Ns>Twin", "Ns_Twin"), ("_Pair", "Pair")])
def test_of_two_ops_that_no_name_tells_apart_neither_gets_it(names):
    ops = [pointwise(lambda x, by=by: x * by, name=name) for by, name in enumerate(names)]
    assert all("temporary" in saved_name(op) for op in ops)
    assert [reloaded(export(op))(ONE).item() for op in ops] == [0, 1]


def test_a_script_s_second_registry_does_not_take_the_name_from_its_first():
    first = run_cell("Sibling", 2, "of.Registry()")
    program = reloaded(export(first))
    second = run_cell("Sibling", 3, "of.Registry()")
    assert "temporary" in saved_name(second)
    assert (program(ONE), first(ONE), second(ONE)) == (2, 2, 3)


def test_a_cell_that_makes_its_registry_anew_keeps_its_name():
    for by in (2, 3, 5):
        op = run_cell("Anew", by, "of.Registry()")
        assert (saved_name(op), reloaded(export(op))(ONE)) == ("opforge::Anew", by)


def test_pytorch_s_own_autograd_formula_is_refused():
    native = to_torch(pointwise(lambda x: x))
    for target in (native, native.overload):
        with raises(of.RegistrationError, "My: PyTorch's register_autograd", "@op.gradient"):
            torch.library.register_autograd(target, lambda ctx, dy: dy)


def test_a_program_keeps_an_op_whose_registry_was_dropped():
    programs = []
    for by in (2, 3, 5):
        programs.append(export(pointwise(lambda x, by=by: x * by, name="Swept")).module())
        gc.collect()
    assert [program(ONE).item() for program in programs] == [2, 3, 5]


def test_a_program_refuses_an_op_that_has_been_freed():
    program = export(run_cell("Freed", 2))
    run_cell("Freed", 3)(ONE)
    gc.collect()
    with raises(of.RegistrationError, "op Freed that was declared again"):
        program.module()(ONE)


SAVE = """
import torch, lib_a
class Model(torch.nn.Module):
    def forward(self, x): return lib_a.op(x)
torch.export.save(torch.export.export(Model(), (torch.ones(1),)), "program.pt2")
"""
LOAD = """
import torch, lib_b
from opforge.bridges import to_torch
to_torch(lib_b.op)
try:
    torch.export.load("program.pt2")
except RuntimeError:
    print("refused")
import lib_a
to_torch(lib_a.op)
print(torch.export.load("program.pt2").module()(torch.ones(1)).item())
"""


def test_another_process_runs_the_saved_op_or_refuses(tmp_path):
    for module, by in (("lib_a", 2), ("lib_b", 100)):
        cell = CELL.format(name="Norm", by=by, registry="of.Registry()")
        (tmp_path / f"{module}.py").write_text("import opforge as of" + cell)
    for script in (SAVE, LOAD):
        done = subprocess.run(
            [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
    assert done.stdout.split() == ["refused", "2.0"]
    assert "Norm__in_lib_x5f_a" in done.stderr


def differentiated(op):
    op(torch.ones(1, requires_grad=True)).backward()


def compiled_and_dropped(op):
    differentiated(torch_compile(lambda x: op(x)))
    torch.compiler.reset()  # PyTorch keeps compiled code, and that keeps the op that it runs
    gc.collect()


USES = {
    "call": lambda op: op(ONE),
    "backward": differentiated,
    "vmap": lambda op: torch.vmap(to_torch(op))(torch.ones(2, 1)),
    "compile": compiled_and_dropped,
    "export": export,
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("gradient", ["gradient", "gradient_kernel"])
def test_declaring_again_frees_the_old_kernels(use, gradient):
    def declared():
        weights = np.ones(1, np.float32)
        op = declare(
            name="Heavy", inputs=["x: float[n]"], outputs=["y: float[n]"], registry=registry
        )
        op.kernel(lambda x: x * weights)
        getattr(op, gradient)(lambda ctx, dy: dy * float(weights[0]))
        return op, weakref.ref(weights)

    registry = of.Registry()
    op, weights = declared()
    use(op)
    op, _ = declared()
    gc.collect()
    assert weights() is None


@pytest.mark.parametrize("device", ["cpu", None])
@pytest.mark.filterwarnings("ignore:Warning only once for all operators")
def test_a_kernel_on_the_overload_runs_in_every_mode(device):
    op, x = pointwise(lambda x: x * 2), torch.ones(1, requires_grad=True)
    op.gradient_kernel(lambda ctx, dy: dy * 2)
    assert op(ONE) == 2
    torch.library.register_kernel(to_torch(op).overload, device, lambda x: x * 7)
    torch.library.register_kernel(to_torch(op.gradient_op), device, lambda x, y, dy, _: dy * 7)
    for function in (op, to_torch(op), torch_compile(op), export(op).module(), torch.vmap(op)):
        y = function(x)
        assert (function(ONE), y, *torch.autograd.grad(y, x)) == (7, 7, 7)
