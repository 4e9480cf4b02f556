"""The part of tests/release that needs ONNX or a framework."""

import pickle
import sys

import cloudpickle
import jax
import numpy as np
import pytest
import tensorflow as tf
import torch

import opforge as of
import released
from opforge.bridges import to_jax, to_tensorflow, to_torch

pytestmark = pytest.mark.filterwarnings("ignore:The given buffer is not writable")


@pytest.fixture
def ops():
    with released.stored_ops() as module:
        yield module


def test_onnx_names_and_parameters_are_still_accepted():
    module = "opforge.formats.onnx"
    assert released.broken(module, released.names_in(module)) == {}


def test_an_onnx_file_with_custom_nodes(ops):
    graph = of.load_graph(released.FIRST / "custom_nodes.onnx")
    y, twice, total = of.Session(graph).run(["y", "kinds:1", "kinds:2"], {"x": np.float32([1, 2])})
    assert (y.tolist(), twice.tolist()) == ([103, 160], [103, 160, 103, 160])
    assert (total, total.dtype) == (160 + 5 + 1000 + 7 + 17, np.int64)


def test_a_saved_model_that_holds_handles(ops):
    model = torch.load(released.FIRST / "model.pt", weights_only=False)
    x = torch.tensor([[1.0, 2.0]])
    assert model.handle is ops.Scale
    assert model.handle(model(x), model.bias).tolist() == [[4, 240]]
    assert model.native(model(x), model.bias).tolist() == [[104, 340]]


def test_an_exported_program(ops):
    for op in (ops.Scale, ops.Halve, ops.Kinds, of.ops.relu, of.ops.sum):
        to_torch(op)
    to_torch(ops.Scale, label="plus 100")
    program = torch.export.load(released.FIRST / "program.pt2").module()
    x, w = torch.tensor([[1.0, 2.0], [3.0, 0.0]]), torch.tensor([1.0, 10.0], requires_grad=True)
    halved, total = program(x, w)
    assert (halved.tolist(), total.item()) == ([6, 48], 10 + 3 + 2 + 17)
    assert torch.autograd.grad(halved.sum(), w)[0].tolist() == [10, 5]


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="they hold bytecode of Python 3.11")
def test_cloudpickled_functions_of_ops(ops):
    pickles = pickle.loads((released.FIRST / "cloudpickles.pkl").read_bytes())
    functions = {name: pickle.loads(data) for name, data in pickles.items()}
    x, w = np.float32([1, 2]), np.float32([1, 10])
    assert jax.jit(lambda x: functions["jax"](x, w, 3))(x).tolist() == [103, 160]
    assert tf.function(functions["tensorflow"])(x, w).numpy().tolist() == [2, 40]
    assert functions["using"]([x], "max").total.item() == 2 + 3 + 2 + 7
    with pytest.raises(of.ValidationError, match="no attr or input 'fator'"):
        functions["jax"](x, w, fator=3)


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
@pytest.mark.parametrize("make", [to_jax, to_tensorflow, to_torch, of.Op.using])
def test_they_are_now_pickled_without_code(ops, make, pickler):
    function = make(ops.Scale, label="plus 100")
    assert pickle.loads(pickler.dumps(function)) is function
