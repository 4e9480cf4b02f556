"""What is saved inside `of.deployable()` runs in a process that cannot import opforge."""

import subprocess
import sys
import textwrap

import jax
import jax.export
import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import bridged_ops
import opforge as of
from array_api_ops import bare_pointwise, cube_with_rule, rms_norm
from bridged_ops import normal, rms
from declaring import raises
from framework_modes import MODES

W = normal(8)
WEIGHTS = W.tolist()


def model():
    """Of an array API kernel, one with a rule, a NumPy kernel with a decomposition, and Relu."""
    norm, cube, shift = rms_norm(), cube_with_rule("numpy"), bare_pointwise(name="Shift")
    shift.kernel(lambda x: x - np.mean(x, -1, keepdims=True))
    shift.decomposition(lambda x: x - of.ops.mean(x, -1, keep_dims=True))
    return lambda x: of.ops.relu(shift(cube(norm(x, WEIGHTS))))


def expected(x):
    y = rms(x, W) ** 3
    return np.maximum(y - y.mean(-1, keepdims=True), 0)


def run_without_opforge(folder, code):
    """The code defines `served`, which must agree with the model at two batch sizes."""
    program = (
        f"import sys; sys.modules['opforge'] = None\nimport numpy as np\n{textwrap.dedent(code)}"
    )
    for size in 1, 5:
        np.save(folder / f"x{size}.npy", normal(size, 8))
        program += f"\nnp.save('y{size}.npy', np.asarray(served(np.load('x{size}.npy'))))"
    done = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    for size in 1, 5:
        found = np.load(folder / f"y{size}.npy")
        np.testing.assert_allclose(found, expected(normal(size, 8)), rtol=1e-4, atol=1e-5)


def module_of(function):
    module = tf.Module()
    module.serve = tf.function(function, input_signature=[tf.TensorSpec([None, 8])])
    return module


class Net(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def save_in_tensorflow(function, folder):
    tf.saved_model.save(module_of(function), str(folder / "saved"))


def save_in_keras(function, folder):
    class Layer(keras.Layer):
        def call(self, x):
            return function(x)

    network = keras.Sequential([keras.Input([8]), Layer()])
    network(normal(2, 8))
    network.export(str(folder / "exported"), verbose=False)


def save_in_jax(function, folder):
    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 8"), np.float32)
    (folder / "model.jax").write_bytes(jax.export.export(jax.jit(function))(batch).serialize())


def export_in_torch(function, **options):
    sizes = [{0: torch.export.Dim("batch")}]
    return torch.export.export(Net(function), (torch.ones(3, 8),), dynamic_shapes=sizes, **options)


def save_in_torch(function, folder):
    torch.export.save(export_in_torch(function), folder / "model.pt2")


def save_in_onnx(function, folder):
    options = {"dynamic_shapes": [{0: "batch"}], "input_names": ["x"], "verbose": False}
    torch.onnx.export(Net(function).eval(), (torch.ones(3, 8),), folder / "model.onnx", **options)


def test_a_saved_model_and_a_keras_export(tmp_path):
    with of.deployable():
        save_in_tensorflow(model(), tmp_path)
        save_in_keras(model(), tmp_path)
    code = """
        import tensorflow as tf
        first, second = tf.saved_model.load("saved"), tf.saved_model.load("exported")
        def served(x):
            np.testing.assert_array_equal(first.serve(x), second.serve(x))
            return first.serve(x)
    """
    run_without_opforge(tmp_path, code)


def test_a_jax_artefact_with_a_symbolic_batch_size(tmp_path):
    with of.deployable():
        save_in_jax(model(), tmp_path)
    code = """
        import jax.export, pathlib
        served = jax.export.deserialize(pathlib.Path("model.jax").read_bytes()).call
    """
    run_without_opforge(tmp_path, code)


def test_a_torch_program(tmp_path):
    with of.deployable():
        save_in_torch(model(), tmp_path)
        assert "opforge." not in str(export_in_torch(model(), strict=True).graph)
    code = """
        import torch
        served = lambda x: torch.export.load("model.pt2").module()(torch.tensor(x))
    """
    run_without_opforge(tmp_path, code)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_an_onnx_file_from_pytorch_and_from_a_graph(tmp_path):
    with of.deployable():
        save_in_onnx(model(), tmp_path)
        with of.Graph() as graph:
            model()(of.placeholder("float", ["batch", 8], "x"))
        of.save_graph(graph, tmp_path / "graph.onnx")
    code = """
        from onnxruntime import InferenceSession
        def served(x):
            sessions = map(InferenceSession, ["model.onnx", "graph.onnx"])
            first, second = (session.run(None, {"x": x})[0] for session in sessions)
            np.testing.assert_allclose(first, second, atol=1e-5)
            return first
    """
    run_without_opforge(tmp_path, code)


@pytest.mark.parametrize("save", [save_in_tensorflow, save_in_keras, save_in_jax, save_in_torch])
def test_an_op_that_needs_python_is_refused_while_tracing(save, tmp_path):
    op = bridged_ops.rms_norm()
    with of.deployable(), raises(Exception, "RmsNorm", "needs Python at run time", "array_api"):
        save(lambda x: op(x, WEIGHTS), tmp_path)


@pytest.mark.parametrize("name", ["torch.compile", "jax.jit", "tf.function"])
def test_by_any_compiler_but_not_eagerly(name):
    op, mode = bridged_ops.exp(), MODES[name]
    with of.deployable():
        np.testing.assert_allclose(mode.array(op(mode.tensor(W))), op(W))
        with raises(Exception, "DispatchError" if name == "torch.compile" else "", "MyExp"):
            mode.run(op, W)
    np.testing.assert_allclose(mode.run(op, W), np.exp(W))


@pytest.mark.parametrize("name", ["torch", "jax", "tensorflow"])
@pytest.mark.parametrize("kind", ["kernel", "decomposition"])
def test_an_eager_call_runs_what_would_be_saved(name, kind):
    op, mode = bare_pointwise().surrogate_gradient(), MODES[name]
    op.kernel(lambda x: np.zeros_like(x), priority=1)
    op.gradient(lambda ctx, dy: dy * 7)
    (op.decomposition if kind == "decomposition" else op.kernel(library="array_api"))(lambda x: -x)
    with of.deployable():
        np.testing.assert_array_equal(mode.run(op, W), -W)
        assert (mode.gradients(op, W)[0] == 7).all()
    assert not mode.run(op, W).any()


def test_a_stateful_kernel_and_one_in_pytorch_are_not_deployable():
    stateful, opaque = bare_pointwise().stateful(), bare_pointwise()
    stateful.kernel(lambda x: x, library="array_api")
    opaque.kernel(lambda x: x, library="torch")
    with of.deployable():
        with raises(of.DispatchError, "state"):
            jax.make_jaxpr(stateful)(W)
        with raises(of.DispatchError, "library torch", "needs Python"):
            export_in_torch(opaque)


@pytest.mark.parametrize("save", [save_in_tensorflow, save_in_keras, save_in_jax])
def test_outside_the_block_the_error_names_it(save, tmp_path):
    with raises(Exception, "Shift", "of.deployable()"):
        save(model(), tmp_path)


def test_so_does_xla():
    with raises(tf.errors.InvalidArgumentError, "MyExp_needs_Python_outside_of.deployable"):
        tf.function(bridged_ops.exp(), jit_compile=True)(tf.constant(W))


def test_what_was_traced_before_is_traced_again(tmp_path):
    op = bare_pointwise()
    op.kernel(lambda x: x + 1)
    op.decomposition(lambda x: x + 2)
    x = np.zeros((1, 8), np.float32)
    jitted, compiled = jax.jit(op), MODES["torch.compile"].compile(lambda x: op(x))
    module = module_of(op)

    def results():
        return float(jitted(x)[0, 0]), float(compiled(torch.tensor(x))[0, 0])

    assert (results(), module.serve(x)[0, 0]) == ((1, 1), 1)
    with of.deployable():
        assert results() == (2, 2)
        assert "runs the decomposition" in op.explain(torch.tensor(x))
        tf.saved_model.save(module, str(tmp_path))
    assert results() == (1, 1)
    assert tf.saved_model.load(str(tmp_path)).serve(x)[0, 0] == 2


@pytest.mark.parametrize("kind", ["ops", "array_api", "numpy"])
def test_a_saved_model_has_the_registered_gradient_or_fails_to_give_one(kind, tmp_path):
    with of.deployable():
        save_in_tensorflow(cube_with_rule(kind), tmp_path)
    served, x = tf.saved_model.load(str(tmp_path / "saved")).serve, normal(2, 8)
    if kind == "numpy":
        with raises(tf.errors.InvalidArgumentError, "gradient of Cube needs Python"):
            MODES["tensorflow"].gradients(served, x)
    else:
        np.testing.assert_allclose(MODES["tensorflow"].gradients(served, x)[0], 7 * x, 1e-6)


def test_a_jax_artefact_has_the_registered_gradient():
    with of.deployable():
        blob = jax.export.export(jax.jit(cube_with_rule("ops")))(W).serialize(vjp_order=1)
    served = jax.export.deserialize(blob).call
    np.testing.assert_allclose(jax.grad(lambda x: served(x).sum())(W), 7 * W, 1e-6)


def test_a_symbolic_attr_is_held_to_its_bounds_in_a_torch_program():
    op = bare_pointwise("k: int <= 10")
    op.kernel(lambda x, k: x * k, library="array_api")
    with of.deployable(), raises(Exception, "batch", "10"):
        export_in_torch(lambda x: op(x, x.shape[0]))
