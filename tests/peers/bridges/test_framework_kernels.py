"""Kernels in PyTorch, JAX and TensorFlow, called from each of them and from NumPy."""

import functools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import torch

import opforge as of
from array_api_ops import bare_pointwise
from bridged_ops import normal
from declaring import both_ways, declare, raises
from framework_modes import MODES, torch_compile
from opforge.bridges import to_torch

TYPES = {"torch": torch.Tensor, "jax": jax.Array, "tensorflow": tf.Tensor}
SINE = {"torch": torch.sin, "jax": jnp.sin, "tensorflow": tf.sin}
COSINE = {"torch": torch.cos, "jax": jnp.cos, "tensorflow": tf.cos}
every_library = pytest.mark.parametrize("library", TYPES)
every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
X = normal(4, 8)


def sine(library):
    op = bare_pointwise(name="Sine", types="{bfloat16, float, double}")

    @op.kernel(library=library)
    def forward(x):
        assert isinstance(x, TYPES[library])
        return SINE[library](x)

    op.gradient_kernel(lambda ctx, dy: dy * COSINE[library](ctx.inputs[0]), library=library)
    return op


def aligned(array):
    memory = np.empty(array.nbytes + 64, np.uint8)
    copy = memory[-memory.ctypes.data % 64 :][: array.nbytes].view(array.dtype)
    copy[:] = array.ravel()
    return copy.reshape(array.shape)


@every_library
@every_mode
def test_any_framework_can_call_it(library, mode):
    op = sine(library)
    np.testing.assert_allclose(mode.run(op, X), np.sin(X), atol=1e-6)
    np.testing.assert_allclose(mode.gradients(op, X)[0], np.cos(X), atol=1e-6)


@every_library
@both_ways
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32, np.float64])
def test_ndarrays_keep_their_dtype_and_precision(library, call, dtype):
    op, tolerance = sine(library), 4 * float(ml_dtypes.finfo(dtype).eps)
    dense = aligned(X.astype(dtype))
    for x in dense, dense.T, dense[::-1], dense[:0], dense[0, 0, ...]:
        y = call(op, x)
        assert (type(y), y.dtype, y.flags.writeable) == (np.ndarray, dtype, True)
        np.testing.assert_allclose(y.astype(float), np.sin(x.astype(float)), atol=tolerance)


@every_library
def test_a_bfloat16_scalar_of_tensorflows(library):
    assert float(sine(library)(tf.constant(0.5, tf.bfloat16))) == pytest.approx(0.48, abs=0.01)


@every_library
def test_check_op_passes(library):
    op = sine(library)
    op.kernel(lambda x: np.sin(x))
    assert of.check_op(op).ok


ADDRESS = {
    "torch": lambda x: x.data_ptr(),
    "jax": lambda x: x.unsafe_buffer_pointer(),
    "tensorflow": lambda x: np.asarray(memoryview(tf.bitcast(x, tf.int16))).ctypes.data,
}


@every_library
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32])
def test_an_input_is_not_copied_and_a_result_is_no_view_of_it(library, dtype):
    op, x, seen = bare_pointwise(types="type"), aligned(X.astype(dtype)), []
    op.kernel(lambda x: seen.append(ADDRESS[library](x)) or x[...], library=library)
    assert not np.shares_memory(op(x), x)
    assert seen == [x.ctypes.data]


def test_a_result_of_pytorchs_is_not_copied():
    op, seen = bare_pointwise(), []
    op.kernel(lambda x: seen.append(x + 1) or seen[-1], library="torch")
    assert op(X).ctypes.data == seen[0].data_ptr()
    assert op(torch.tensor(X, requires_grad=True)).data_ptr() == seen[1].data_ptr()


@pytest.mark.parametrize("library", ["jax", "tensorflow"])
def test_a_call_on_ndarrays_runs_at_once_inside_that_frameworks_compiler(library):
    op, mode = sine(library), MODES["jax.jit" if library == "jax" else "tf.function"]
    np.testing.assert_allclose(mode.run(lambda x: x + op(X), X), X + np.sin(X), atol=1e-6)


def test_jax_and_tensorflow_trace_their_own_kernels():
    op = sine("jax")
    assert (
        "custom_call" not in jax.jit(jax.value_and_grad(lambda x: op(x).sum())).lower(X).as_text()
    )
    op = sine("tensorflow")
    gradient = tf.function(lambda x: tf.gradients(op(x), x), jit_compile=True)(X)
    np.testing.assert_allclose(gradient[0], np.cos(X), atol=1e-6)


def test_pytorchs_kernel_is_opaque_and_gets_real_tensors():
    op = bare_pointwise()
    op.kernel(lambda x: torch.from_numpy(x.numpy() * 2), library="torch")
    op.gradient(lambda ctx, dy: dy * 2)
    x = torch.tensor(X, requires_grad=True)
    torch.testing.assert_close(torch_compile(lambda x: op(x))(x), x * 2)
    torch.library.opcheck(to_torch(op), (x.detach().T.requires_grad_(),))


@every_library
def test_the_framework_does_not_differentiate_its_own_kernel(library):
    op = bare_pointwise()
    op.kernel(lambda x: x * x, library=library)
    with raises(of.DispatchError, "has no gradient"):
        MODES[library].gradients(op, X)
    op.kernel(lambda x: x * x, library="array_api")
    np.testing.assert_allclose(MODES[library].gradients(op, X)[0], 2 * X, 1e-6)


@every_mode
def test_each_caller_gets_the_kernel_that_explain_names(mode):
    op = bare_pointwise()
    for number, library in enumerate(["numpy", "array_api", *TYPES]):
        kernel = functools.partial(lambda number, x: x * 0 + number, number)
        kernel.__name__ = f"gives_{number}"
        op.kernel(kernel, library=library)
    number = 2 + list(TYPES.values()).index(mode.tensor_type)
    assert mode.run(op, np.float32(1)) == number
    assert f"runs the kernel gives_{number}" in op.explain(mode.tensor(X)).splitlines()[0]


@every_mode
def test_a_launcher_that_takes_pointers(mode):
    op = declare(inputs=["x: float[m, n]"], outputs=["y: float[n, m]", "top: float[]"])

    @op.not_differentiable("top").kernel(library="torch", fills_outputs=True, contiguous=True)
    def launch(x, y, top):
        assert x.is_contiguous()
        torch.neg(x.T, out=y)
        top.fill_(x.max())
        return "whatever a launcher returns"

    op.gradient_kernel(
        lambda ctx, dy, d_top, dx: dx.copy_(-dy.T), library="torch", fills_outputs=True
    )
    y, top = mode.run(lambda x: tuple(op(x)), X)
    assert (y.tolist(), top) == ((-X.T).tolist(), X.max())
    assert op(torch.tensor(X).T).y.tolist() == (-X).tolist()
    assert mode.gradients(lambda x: op(x)[0], X)[0].tolist() == np.full_like(X, -1).tolist()


def test_a_ref_is_written_in_place():
    op = declare(inputs=["total: Ref(float[n])", "x: float[n]"])
    op.kernel(lambda total, x: total.add_(x) is None or None, library="torch", contiguous=True)
    for total in np.zeros(4, np.float32), torch.zeros(4):
        op(total[::2], [1, 2])
        assert total.tolist() == [1, 0, 2, 0]
    with raises(of.ValidationError, "Ref with negative strides"):
        op(np.zeros(2, np.float32)[::-1], [1, 2])
    with raises(of.RegistrationError, "JAX cannot write to a Ref"):
        op.kernel(lambda total, x: None, library="jax")


@pytest.mark.parametrize("function", [torch.softmax, torch.ops.aten.softmax.int])
def test_a_function_that_names_no_parameters_gets_the_open_attrs(function):
    op = bare_pointwise("mode: {'soft', 'hard'} = 'soft'", "dim: int = -1")
    op.kernel(function, library="torch", mode="soft")
    for dim in 0, 1:
        np.testing.assert_array_equal(op(X, dim=dim), torch.softmax(torch.tensor(X), dim))


@every_library
def test_a_residual_may_be_a_handle(library):
    op = bare_pointwise().residual("state: resource")
    op.kernel(lambda x: (x * 5, of.Handle(5)), library=library)
    op.gradient_kernel(lambda ctx, dy: dy * ctx.residuals[0].value, library=library)
    for found in of.grad(op)(X), *(MODES[name].gradients(op, X)[0] for name in TYPES):
        assert (found == 5).all()


def test_a_class_kernel_and_a_type_attr():
    op = declare(attrs=["out: type"], inputs=["x: float[n]"], outputs=["y: out[n]"])
    op.kernel(lambda x, *, out: x.to(out), library="torch")

    @op.kernel(library="torch", out="int32")
    class Ones(of.OpKernel):
        def compute(self, ctx):
            ctx.allocate_output(0, ctx.input(0).shape).fill_(1)

    assert op(X[0], "half").dtype == np.float16
    assert op(X[0], "int32").tolist() == [1] * 8


@every_library
def test_a_result_of_another_library_is_refused(library):
    op = bare_pointwise()
    op.kernel(lambda x: X, library=library)
    for x in X, MODES[library].tensor(X):
        with raises(of.KernelError, "returned the ndarray", "tensor of float32 on cpu"):
            op(x)


@pytest.mark.parametrize(
    ("library", "kernel", "message"),
    [
        ("torch", lambda x: x.mul_(2), "wrote to input x"),
        ("torch", lambda x: x.view(-1).view(x.shape) * 2, "depends on memory layout"),
        ("torch", lambda x: x * 2 if x.ndim < 2 else x.no_such_method(), "raised AttributeError"),
        ("jax", lambda x: x * 3, "disagrees"),
        ("tensorflow", lambda x: tf.minimum(x * 2, 60), "disagrees"),
        ("array_api", lambda x: x * 3, "disagrees"),
    ],
)
def test_check_op_finds_a_fault_in_any_librarys_kernel(library, kernel, message):
    op = bare_pointwise(types="{float}").not_differentiable()
    op.kernel(lambda x: x * 2)
    op.kernel(kernel, library=library)
    with raises(AssertionError, message):
        of.check_op(op)


def test_check_op_finds_a_tensor_that_is_left_unfilled():
    op = bare_pointwise(types="{float}").not_differentiable()
    op.kernel(lambda x, y: y.copy_(torch.where(x > 0, x, y)), library="torch", fills_outputs=True)
    with raises(AssertionError, "uninitialised memory"):
        of.check_op(op)
