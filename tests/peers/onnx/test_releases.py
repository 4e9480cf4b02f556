"""What an older onnx can do, and the messages for what it cannot."""

import importlib

import numpy as np
import onnx
import pytest

import opforge as of
from declaring import raises
from onnx_models import load, parse, runtime
from opforge.formats.onnx import register_schema
from opforge.formats.onnx.tensors import read_tensor


@pytest.fixture
def cube(monkeypatch):
    monkeypatch.setattr(onnx, "__version__", "1.17.0")
    op = of.register_op("Cube").input("x: float[...]").output("y: float[...]")
    op.kernel(lambda x: x**3)
    return op


def test_a_release_below_the_bound_is_refused(monkeypatch):
    monkeypatch.setattr(onnx, "__version__", "1.16.2")
    with raises(of.OpForgeError, "needs onnx 1.17 or later, but 1.16.2 is installed"):
        importlib.reload(importlib.import_module("opforge.formats.onnx"))


def test_shape_inference_names_the_release_that_it_needs(cube):
    with raises(of.OpForgeError, "Cube needs onnx 1.19 or later, but 1.17.0 is installed"):
        register_schema(cube)


def test_the_file_has_the_types_that_onnx_cannot_infer(cube, tmp_path):
    with of.Graph() as graph:
        of.ops.neg(cube(of.placeholder("float32", ["n"], "x"), name="inner"), name="y")
    of.save_graph(graph, path := tmp_path / "model.onnx")
    (info,) = onnx.load(path).graph.value_info
    assert (info.name, onnx.helper.printable_type(info.type)) == ("inner", "FLOAT, n")
    assert of.Session(of.load_graph(path)).run("y", {"x": [2]}).tolist() == [-8]


def test_a_newer_opset_names_the_release_that_it_needs(monkeypatch, tmp_path):
    monkeypatch.setattr(onnx, "__version__", "1.17.0")
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: 22)
    with raises(of.FormatError, "opset 24, which needs onnx 1.19 or later, but onnx 1.17.0 is"):
        load(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }", opset=24), tmp_path)


@pytest.mark.parametrize(
    ("dtype", "fields", "expected"),
    [
        ("bfloat16", {"int32_data": [0x3F80, 0xC000]}, [1, -2]),
        ("float16", {"int32_data": [0x3C00, 0xC000]}, [1, -2]),
        ("complex64", {"float_data": [1, 2, 3, 4]}, [1 + 2j, 3 + 4j]),
        ("complex128", {"double_data": [1, 2, 3, 4]}, [1 + 2j, 3 + 4j]),
    ],
)
def test_a_tensor_that_is_stored_as_other_numbers(dtype, fields, expected):
    code = getattr(onnx.TensorProto, dtype.upper())
    array = read_tensor(onnx.TensorProto(data_type=code, dims=[2], **fields))
    assert (array.dtype.name, array.tolist()) == (dtype, expected)
    with raises(of.FormatError, "does not fit"):
        read_tensor(onnx.TensorProto(data_type=code, dims=[3], **fields))


def test_an_empty_axis_is_reversed(tmp_path):
    with of.Graph() as graph:
        x = of.placeholder("float32", [2, 0], "x")
        outputs = [x[::-1, ::-1], of.ops.reverse_v2(x, [0, -1])]
    of.save_graph(graph, path := tmp_path / "model.onnx", outputs=outputs)
    results = runtime(path).run(None, {"x": np.zeros((2, 0), np.float32)})
    assert [y.shape for y in results] == [(2, 0), (2, 0)]
