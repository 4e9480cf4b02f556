"""Floats and integers of 8 bits and fewer, which load but are not saved."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import opforge as of
from onnx_models import assert_same, load, needs_onnx, parse, runtime
from opforge.formats.onnx import Backend

pytestmark = needs_onnx("1.20", "each narrow type")

FLOATS = ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]
INTEGERS = ["INT4", "UINT4", "INT2", "UINT2"]


def compare(nodes, x, given="float", opset=25):
    model = parse(f"g ({given}[N] x) => (float[N] y) {{ {nodes} }}", opset)
    assert_same(Backend.run_model(model, {"x": x}), runtime(model).run(None, {"x": x}), 0)


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("saturate", [0, 1])
def test_casts_to_floats(name, saturate):
    x = np.float32([0, 0.3, -17, 1e-9, 230, 1e6, -1e6, np.inf, -np.inf, np.nan])
    code = getattr(TensorProto, name)
    compare(f"a = Cast<to={code}, saturate={saturate}>(x) y = Cast<to=1>(a)", x)


@pytest.mark.parametrize("name", INTEGERS)
def test_casts_to_integers(name):
    nodes = f"a = Cast<to={getattr(TensorProto, name)}>(x) y = Cast<to=1>(a)"
    compare(nodes, np.float32([0.4, 0.5, 0.6, 1.4, -0.4, *([] if "U" in name else [-0.5, -1.7])]))
    compare(nodes, np.int32([0, 1, -1, 7, 8, -9, 200]), "int32")


@pytest.mark.parametrize("name", [*INTEGERS, "FLOAT8E4M3FN", "FLOAT8E5M2"])
def test_quantising(name):
    nodes = f"""
        s = Constant<value_float=0.5>()
        n = Constant<value_float={0.0 if "FLOAT" in name else 1.0}>()
        z = Cast<to={getattr(TensorProto, name)}>(n)
        q = QuantizeLinear(x, s, z)
        y = DequantizeLinear(q, s, z)
    """
    compare(nodes, np.float32([0, 0.25, 0.3, 0.75, -0.75, 3, -9, 1e6, -1e6]))


def weights(name, storage, values):
    dtype = helper.tensor_dtype_to_np_dtype(code := getattr(TensorProto, name))
    array = np.array(values).astype(dtype)
    model = parse("g () => (float[N] y) { y = Cast<to=1>(w) }", 25)
    numbers = helper.make_tensor("w", code, array.shape, array)
    raw = onnx.numpy_helper.from_array(array, "w")
    model.graph.initializer.append(numbers if storage == "numbers" else raw)
    return model


@pytest.mark.parametrize("name", [*FLOATS, *INTEGERS, "FLOAT4E2M1"])
@pytest.mark.parametrize("storage", ["numbers", "raw", "external"])
def test_weights_are_unpacked(name, storage, tmp_path):
    values, path = [1, 0, 2, 3, 1] if name[0] == "U" else [1, 0, -2, -1, 1], tmp_path / "m.onnx"
    is_apart = storage == "external"
    onnx.save(
        weights(name, storage, values), path, save_as_external_data=is_apart, size_threshold=0
    )
    assert of.Session(of.load_graph(path)).run("y").tolist() == values


def test_packed_data_of_the_wrong_length_is_refused(tmp_path):
    model = weights("INT4", "raw", [1, 2, 3])
    model.graph.initializer[0].raw_data += b"\0"
    with pytest.raises(of.FormatError, match=r"does not fit int4\[3\]"):
        load(model, tmp_path)


def test_arithmetic_on_them_is_refused(tmp_path):
    with pytest.raises(of.FormatError, match="int4"):
        load(parse("g (int4[2] x) => (int4[2] y) { y = Add(x, x) }"), tmp_path)
