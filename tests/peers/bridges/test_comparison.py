import runpy
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import tensorflow as tf
import torch

import opforge as of
from bridged_ops import pointwise, rms_norm, statistics

EXAMPLE = Path(__file__).parents[3] / "examples" / "train_everywhere.py"


@pytest.mark.parametrize("op", [rms_norm("kernel"), rms_norm("ops"), statistics(), "Add", "TopKV2"])
def test_a_sound_op_agrees_everywhere(op):
    assert of.check_op(op).ok


@pytest.mark.parametrize(
    ("name", "kind"), [("torch", torch.Tensor), ("jax", jax.Array), ("tensorflow", tf.Tensor)]
)
def test_a_gradient_that_differs_in_one_framework_is_found(name, kind):
    op = pointwise(lambda x: x + x, types="{float, double}")
    op.gradient(lambda ctx, dy: of.ops.mul(dy, 3 if isinstance(dy, kind) else 2))
    with pytest.raises(AssertionError) as caught:
        of.check_op(op)
    (failure,) = caught.value.report.failures
    assert failure.check == "frameworks"
    assert failure.message.startswith(f"{name} disagrees with of.grad: the gradient of x")
    assert failure.reproduction.endswith("all_frameworks=True)")


def complex_exp():
    op = of.register_op("ComplexExp").attr("T: {complex64, complex128}")
    op.input("x: T[n]").output("y: T[n]").residual("slope: T[n]").saves()
    op.kernel(lambda x: (np.exp(x), np.exp(x).conj()))
    return op


def test_complex_gradients_and_residuals_agree_everywhere():
    op = complex_exp()
    op.gradient_kernel(lambda ctx, dy: dy * ctx.residuals[0])
    assert of.check_op(op, samples=[np.complex64([1 + 2j, -0.5j])]).notes == ()


def test_a_residual_that_is_a_handle_agrees_everywhere():
    op = of.register_op("Kept").input("x: float[n]").output("y: float[n]").residual("h: resource")
    op.kernel(lambda x: (np.sin(x), of.Handle(np.cos(x))))
    op.gradient_kernel(lambda ctx, dy: dy * ctx.residuals[0].value)
    assert of.check_op(op, samples=[np.float32([1, 2])]).ok


@pytest.mark.parametrize("kind", [torch.Tensor, jax.Array, tf.Tensor])
@pytest.mark.parametrize("dtype", ["complex64", "float"])
def test_a_complex_or_surrogate_gradient_that_differs_in_one_framework(kind, dtype):
    op = of.register_op("Through").input(f"x: {dtype}[n]").output(f"y: {dtype}[n]")
    op.surrogate_gradient().kernel(lambda x: x.round())
    op.gradient(lambda ctx, dy: -dy if isinstance(dy, kind) else dy)
    with pytest.raises(AssertionError) as caught:
        of.check_op(op, samples=[([0.25, 2.0],)])
    assert [failure.check for failure in caught.value.report.failures] == ["frameworks"]


def scaled():
    op = of.register_op("Scaled").attr("k: int = None").input("w: float[n]?").input("x: float[n]")
    op.output("y: float[n]").kernel(lambda w, x, k: (x if w is None else x * w) * (k or 1))
    return op


def scaled_gradient(ctx, dy):
    (w, x), dy = ctx.inputs, dy * (ctx.attrs["k"] or 1)
    return (None, dy) if w is None else (dy * x, dy * w)


def test_optional_arguments_agree_everywhere():
    op = scaled()
    op.gradient(scaled_gradient)
    assert of.check_op(op, samples=[(None, [1.0, 2.0])]).notes == ()


@pytest.mark.parametrize("kind", [torch.Tensor, jax.Array, tf.Tensor])
def test_a_gradient_that_differs_in_one_framework_only_without_an_input(kind):
    op = scaled()

    @op.gradient
    def gradient(ctx, dy):
        return scaled_gradient(ctx, -dy if ctx.inputs[0] is None and isinstance(dy, kind) else dy)

    with pytest.raises(AssertionError) as caught:
        of.check_op(op, samples=[([3.0, 4.0], [1.0, 2.0])])
    (failure,) = caught.value.report.failures
    assert failure.check == "frameworks"
    assert "w=None" in failure.reproduction


def test_calls_with_handles_are_skipped_with_a_note():
    op = of.register_op("Wrap").input("x: int32[]").output("h: variant")
    op.kernel(lambda x: of.Handle(x))
    assert any("frameworks, which refuse them" in note for note in of.check_op(op).notes)


PARTIAL = """
import opforge as of

My = of.register_op("My").input("x: float[n]").output("y: float[n]")
My.kernel(lambda x: x + x)
My.gradient(lambda ctx, dy: dy + dy if "torch" not in str(type(dy)) else dy)
"""


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--all-frameworks"], 1)])
def test_frameworks_are_imported_only_on_request(tmp_path, flags, status):
    (tmp_path / "my.py").write_text(PARTIAL)
    command = [sys.executable, "-m", "opforge", "check", tmp_path / "my.py", *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    assert ("torch disagrees with of.grad" in result.stdout) == bool(status)


def test_one_declaration_trains_alike_everywhere():
    example = runpy.run_path(str(EXAMPLE))
    first, *others = (
        list(example[f"train_in_{name}"]()) for name in ("torch", "jax", "tensorflow")
    )
    assert first == sorted(first, reverse=True)
    assert first[-1] < 0.6 * first[0]
    np.testing.assert_allclose(others, [first, first], rtol=1e-5)
