"""Quantised nodes give exactly what ONNX Runtime does, as loaded and after being saved again."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import opforge as of
from onnx_models import assert_same, load, needs_onnx, one_node, runtime
from opforge.formats.onnx import Backend
from round_trips import runners

each_pair = pytest.mark.parametrize("types", ["uint8 uint8", "uint8 int8", "int8 int8"])
GRANULARITIES = {
    "tensor": ((), {}),
    "vector of one": ((1,), {"axis": 7}),
    "axis": ((7,), {}),
    "last axis": ((5,), {"axis": -1}),
    "blocks": ((2, 3, 5), {"axis": 1, "block_size": 3}),
    "one block": ((2, 7, 1), {"axis": 2, "block_size": 1000}),
}


def integers(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(
        limits.min, limits.max, shape, dtype, True
    )


def weights(dtype, *shape):
    """Without VNNI, ONNX Runtime saturates sums of two products, unless int8 has only 7 bits."""
    return integers(dtype, *shape, seed=1) // np.array(2 if dtype == "int8" else 1, dtype)


def scales(*shape, about=0.02):
    return np.float32(np.random.default_rng(shape).uniform(about / 2, about * 2, shape))


def check(folder, op_type, *inputs, outputs=1, **attrs):
    """With constant parameters and fixed sizes, and with all inputs fed and named sizes."""
    for fed, symbolic in ((0,), False), (range(len(inputs)), True):
        model, feeds = one_node(op_type, inputs, attrs, fed=fed, symbolic=symbolic, outputs=outputs)
        expected, names = runtime(model).run(None, feeds), [y.name for y in model.graph.output]
        for runner in runners(load(model, folder), folder):
            assert_same(runner.run(names, feeds), expected, tolerance=0)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
@pytest.mark.parametrize("granularity", GRANULARITIES)
def test_quantising_and_back(dtype, granularity, tmp_path):
    shape, attrs = GRANULARITIES[granularity]
    x = np.random.default_rng(0).normal(0, 2, (2, 7, 5)).astype(np.float32)
    parameters = scales(*shape), integers(dtype, *shape)
    check(tmp_path, "QuantizeLinear", x, *parameters, **attrs)
    check(tmp_path, "DequantizeLinear", integers(dtype, 2, 7, 5), *parameters, **attrs)


@pytest.mark.parametrize("zero_point", [None, np.uint8(3), np.int8(-1)])
def test_ties_go_to_even_before_the_shift_and_the_rest_saturate(zero_point, tmp_path):
    x = np.float32([*np.arange(-9, 9), 1e30, -1e30, np.inf, -np.inf, np.nan, -0.0])
    check(tmp_path, "QuantizeLinear", x, np.float32(2), zero_point)


def test_other_types(tmp_path):
    x, scale = np.linspace(-90, 90, 2001, dtype=np.float16), np.float16(0.77)
    check(tmp_path, "QuantizeLinear", x, scale, np.int8(1))
    check(tmp_path, "QuantizeLinear", np.float32(x), scales(), output_dtype=TensorProto.INT16)
    check(tmp_path, "DequantizeLinear", integers("int16", 99), scale, np.int16(77))
    check(tmp_path, "DequantizeLinear", integers("int32", 99), scales())


@needs_onnx("1.18", "the attribute precision")
def test_the_precision_of_the_division():
    x, scale = np.linspace(-90, 90, 2001, dtype=np.float32), np.float32(0.77)
    attrs = {"precision": TensorProto.FLOAT16}
    found = Backend.run_model(*one_node("QuantizeLinear", [x, scale, np.int8(0)], attrs, opset=23))
    assert_same(found, [np.rint(np.float16(x) / np.float16(scale)).astype(np.int8)])


@pytest.mark.parametrize(("low", "high"), [(-3, 5), (1, 2), (-9, -7), (0, 0), (-1e-30, 1e-31)])
@pytest.mark.parametrize("shape", [(), (3, 1001)])
def test_dynamic_quantising(low, high, shape, tmp_path):
    x = np.float32(np.random.default_rng(0).uniform(low, high, shape))
    check(tmp_path, "DynamicQuantizeLinear", x, outputs=3)


@each_pair
@pytest.mark.parametrize(
    ("a", "b", "zero"),
    [
        ((3, 700), (700, 5), ()),
        ((2, 3, 9), (9, 5), (5,)),
        ((2, 3, 9), (2, 9, 5), (2, 1, 5)),
        ((9,), (9, 5), (1,)),
        ((3, 9), (9,), ()),
    ],
)
def test_products(types, a, b, zero, tmp_path):
    left, right = types.split()
    a, b, zeros = integers(left, *a), weights(right, *b), (integers(left), weights(right, *zero))
    check(tmp_path, "MatMulInteger", a, b)
    check(tmp_path, "MatMulInteger", a, b, *zeros)
    end = scales(about=a.shape[-1] * 0.01), integers(left, seed=2)
    check(tmp_path, "QLinearMatMul", a, scales(), zeros[0], b, scales(*zero), zeros[1], *end)


def test_a_zero_point_for_each_row():
    """ONNX Runtime lacks this form."""
    a, b, zero = integers("uint8", 4, 4), integers("int8", 4, 4), integers("uint8", 4)
    found = Backend.run_model(*one_node("MatMulInteger", [a, b, zero], {}))
    assert_same(found, [(np.int32(a) - zero[:, None]) @ b])


@each_pair
@pytest.mark.parametrize(
    ("x", "w", "attrs"),
    [
        ((2, 3, 7, 6), (4, 3, 3, 2), {"pads": [1, 0, 2, 3], "strides": [2, 1]}),
        ((1, 6, 9, 8), (4, 3, 2, 3), {"group": 2, "dilations": [3, 2]}),
        ((2, 4, 6, 7), (4, 1, 3, 2), {"group": 4, "auto_pad": "SAME_LOWER", "strides": [2, 2]}),
        ((2, 3, 11), (5, 3, 4), {"auto_pad": "SAME_UPPER"}),
        ((1, 2, 4, 5, 3), (3, 2, 2, 3, 1), {"pads": [1, 0, 1, 0, 1, 0]}),
    ],
)
def test_convolutions(types, x, w, attrs, tmp_path):
    left, right = types.split()
    x, w, zero = integers(left, *x), weights(right, *w), integers(left)
    check(tmp_path, "ConvInteger", x, w, zero, weights(right), **attrs)
    kernel = w, scales(len(w)), np.zeros(len(w), right)
    end = scales(about=0.2), integers(left, seed=2), np.int32(integers("int16", len(w)) // 4)
    check(tmp_path, "QLinearConv", x, scales(), zero, *kernel, *end, **attrs)


@needs_onnx("1.24", "a reference that takes such zero points")
def test_a_zero_point_for_each_filter():
    inputs = integers("uint8", 1, 4, 5, 5), integers("int8", 6, 2, 3, 3)
    zeros = np.uint8(9), integers("int8", 6)
    model, feeds = one_node("ConvInteger", [*inputs, *zeros], {"group": 2, "pads": [1] * 4})
    assert_same(Backend.run_model(model, feeds), ReferenceEvaluator(model).run(None, feeds))


@pytest.mark.parametrize(
    ("parameters", "attrs", "message"),
    [
        ([scales(3)], {}, r"\[3\].*\[7\]"),
        ([scales(7)], {"axis": 3}, "axis 3 is out of range"),
        ([scales(2, 3, 5)], {"block_size": 2}, r"\[2, 3, 5\].*\[2, 4, 5\]"),
        ([scales(2, 3, 5)], {"block_size": -3}, "block_size is -3"),
        ([scales()], {"output_dtype": TensorProto.INT32}, "output_dtype=INT32 is not supported"),
        ([scales(), np.uint8(0)], {"output_dtype": TensorProto.INT8}, "the zero point is uint8"),
    ],
)
def test_a_bad_node_is_refused(parameters, attrs, message):
    x = np.zeros((2, 7, 5), np.float32)
    with pytest.raises(of.FormatError, match=message):
        Backend.prepare(one_node("QuantizeLinear", [x, *parameters], attrs)[0])
