"""A numba loop as a native op of each runtime."""

import runpy
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import torch

import opforge as of
from declaring import declare, raises
from opforge.bridges.torch.custom_op import TorchOp
from opforge.errors import CompileError
from opforge.publishing import building

pytestmark = pytest.mark.needs(program="c++")

EXAMPLE = Path(__file__).parents[3] / "examples" / "scan_numba.py"
DECAY, X = np.float32([1, 0.5, 0.5]), np.float32([[4, 0, 0], [1, 1, 1]])
STATES, D_DECAY = [[4, 2, 1], [1, 1.5, 1.75]], [0, 7.5, 3.5]


@pytest.fixture(scope="module")
def scan():
    return runpy.run_path(str(EXAMPLE))["Scan"]


def op_of(loop):
    op = declare(inputs=["x: float[...]"], outputs=["y: float[...]"], attrs=["mode: string = 'a'"])
    op.kernel(loop, library="numba")
    return op


def distinct(x, y):
    y.flat[0] = len(set(x.ravel()))


def test_under_jax_jit_it_is_a_custom_call(scan):
    def total(decay, x):
        states = scan(decay, x)
        return states.sum(), states

    program = jax.jit(jax.grad(total, has_aux=True)).lower(DECAY, X).compile()
    assert [x.tolist() for x in program(DECAY, X)] == [D_DECAY, STATES]
    assert program.as_text().count('custom_call_target="opforge"') == 2
    assert jax.jit(op_of(distinct))(np.ones([1] * 6, np.float32)).item() == 1


def test_with_no_cpp_compiler_jax_calls_it_back(monkeypatch):
    monkeypatch.setenv("CXX", "/nowhere")
    program = jax.jit(op_of(distinct)).lower(DECAY).compile()
    assert program(DECAY)[0] == 2
    assert "callback" in program.as_text()


def test_under_torch_compile_it_is_a_native_op_unless_it_needs_python(scan):
    def compiled(op):
        return torch.compile(lambda *args: op(*args), fullgraph=True, backend="aot_eager")

    decay = torch.tensor(DECAY, requires_grad=True)
    with mock.patch.object(TorchOp, "compute", None):  # the way to kernels through Python
        states = compiled(scan)(decay, torch.tensor(X).reshape(2, 1, 1, 1, 1, 1, 3))
        states.sum().backward()
    assert (states.squeeze().tolist(), decay.grad.tolist()) == (STATES, D_DECAY)
    assert compiled(op_of(distinct))(torch.ones(1)).item() == 1


def test_in_tf_function_it_is_a_native_op_unless_it_needs_python(scan):
    def with_gradient(decay, x):
        with tf.GradientTape() as tape:
            tape.watch(decay)
            states = scan(decay, x)
        return states, tape.gradient(states, decay)

    def callbacks(traced):
        return sum(node.type.startswith("PyFunc") for node in traced.graph.get_operations())

    traced = tf.function(with_gradient).get_concrete_function(DECAY, X)
    assert [x.numpy().tolist() for x in traced(DECAY, X)] == [STATES, D_DECAY]
    assert callbacks(traced) == 0

    vector, any_rank = tf.TensorSpec([3]), tf.TensorSpec(None)
    traced = tf.function(lambda *args: scan(*args)).get_concrete_function(vector, any_rank)
    assert [traced(DECAY, x).numpy().tolist() for x in (X, X[0])] == [STATES, STATES[0]]
    assert callbacks(traced) == 0

    op = op_of(distinct)
    traced = tf.function(lambda x: op(x)).get_concrete_function(DECAY)
    assert (traced(DECAY)[0], callbacks(traced)) == (2, 1)


def runner(library, folder):
    """It runs a function of one array in ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    (folder / "ops.so").write_bytes(library.content)
    options.register_custom_ops_library(str(folder / "ops.so"))
    options.log_severity_level = 4

    def run(function, x, **attrs):
        with of.Graph() as graph:
            y = function(of.placeholder(x.dtype, x.shape, name="x"), **attrs)
        of.save_graph(graph, folder / "model.onnx", outputs=[y])
        return onnxruntime.InferenceSession(folder / "model.onnx", options).run(None, {"x": x})[0]

    return run


def test_onnx_runtime_runs_each_rank_that_the_loop_compiles_for(tmp_path):
    def corners(x, y, *, mode):
        if mode != "ä":
            raise ValueError(f"no mode of length {len(mode)}")
        rows, columns = x.shape
        y[:] = np.full((rows, columns), x[0, 0])

    op = op_of(corners)
    run = runner(building.build([op], building.RUNTIMES["onnxruntime"]), tmp_path)
    assert run(op, X, mode="ä").tolist() == [[4, 4, 4]] * 2
    with raises(Exception, "no mode of length 2"):
        run(op, X, mode="no")
    with raises(Exception, "not compiled for these ranks. Those of x, y must be (2, 2)."):
        run(op, DECAY, mode="ä")


def test_one_library_holds_every_dtype_and_the_gradient(scan, tmp_path):
    library = building.build([scan], building.RUNTIMES["onnxruntime"])
    assert library.names == ["Scan", "Scan>Gradient"]
    run = runner(library, tmp_path)
    for x in (X, np.float64(X).reshape(2, 1, 1, 1, 3)):
        states = run(lambda x: scan(DECAY.astype(x.dtype.numpy), x), x)
        assert states.squeeze().tolist() == STATES


def test_a_loop_that_needs_python_is_not_built():
    with raises(CompileError, "distinct() cannot run without Python", "a set"):
        building.build([op_of(distinct)], building.RUNTIMES["onnxruntime"])
