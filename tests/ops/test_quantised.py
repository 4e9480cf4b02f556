import numpy as np
import pytest

import opforge as of
from planning import noise, optimised, planned

ops = of.ops


@pytest.mark.parametrize("depth", [0, 1, 258, 259, 33_025, 70_001])
def test_a_product_is_exact_at_any_depth(depth):
    """The terms are as large as can be, and odd. The longest sum wraps around."""
    a, b = np.full((2, depth), 255, np.uint8), np.full((depth, 3), -128, np.int8)
    expected = np.full((2, 3), -255 * 255 * depth).astype(np.int32)
    found = ops.onnx.mat_mul_integer(a, b, None, np.int8(127))
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("name", "shape"), [("a", (3,)), ("a", (2, 2, 1)), ("b", (3, 1)), ("b", (4,))]
)
def test_a_zero_point_is_the_same_for_all_terms_of_a_sum(name, shape):
    a, b = np.ones((2, 3), np.int8), np.ones((3, 1), np.int8)
    with pytest.raises(of.ValidationError, match=f"{name}_zero_point has shape"):
        ops.onnx.mat_mul_integer(a, b, **{f"{name}_zero_point": np.ones(shape, np.int8)})


def test_quantising_nothing_and_nan():
    y, scale, zero_point = ops.onnx.dynamic_quantize_linear(np.zeros((0, 3), np.float32))
    assert (y.shape, scale, zero_point) == ((0, 3), 1, 0)
    assert np.isnan(ops.onnx.dynamic_quantize_linear(np.float32([1, np.nan])).scale)


def test_the_scale_has_a_gradient():
    gradient = of.grad(lambda x: ops.onnx.dynamic_quantize_linear(x).scale * 255)
    assert gradient(np.float32([-2, -1, 3, 3])).tolist() == pytest.approx([-1, 0, 0.5, 0.5])
    assert gradient(np.float32([1, 2])).tolist() == pytest.approx([0, 1])


def layer(x, weights, weights_zero=None, scales=0.25, shift=None):
    """As ONNX Runtime's quantiser writes it."""
    integers, scale, zero_point = ops.onnx.dynamic_quantize_linear(x)
    zero_point = zero_point if shift is None else shift
    sums = ops.onnx.mat_mul_integer(integers, weights, zero_point, weights_zero)
    return ops.cast(sums, "float32") * (scale * np.float32(scales))


WEIGHTS = np.random.default_rng(0).integers(256, size=(5, 4), dtype=np.uint8)


@pytest.mark.parametrize(
    ("function", "is_fused"),
    [
        (lambda x: layer(x, WEIGHTS), True),
        (lambda x: layer(x, WEIGHTS.view(np.int8), np.int8(-128), [1, 2, 3, 4]), True),
        (lambda x: ops.relu(layer(x, WEIGHTS, WEIGHTS[0]) + [1, 2, 3, 4] + x[:, 1:]), True),
        (lambda x: layer(x, WEIGHTS, shift=np.uint8(1)), False),
        (lambda x: layer(x, WEIGHTS, shift=ops.onnx.dynamic_quantize_linear(-x).zero_point), False),
        (lambda x: layer(x, WEIGHTS, scales=[[1], [2], [3]]), False),
        (lambda x: layer(x, WEIGHTS[None]), False),
        (lambda x: layer(x, WEIGHTS, ops.cast(x[0, 0] > 0, "uint8")), False),
    ],
)
def test_fusing_changes_no_bit(function, is_fused):
    with of.Graph() as graph:
        y = function(of.placeholder("float32", [None, 5], "x"))
    feeds, session = {"x": np.random.default_rng(0).standard_normal((3, 5), "f")}, of.Session(graph)
    expected = of.Session(graph, optimise=False).run(y, feeds)
    np.testing.assert_array_equal(session.run(y, feeds), expected, strict=True)
    assert ("QuantisedMatMul" in planned(session, y)) == is_fused


@pytest.mark.parametrize("output", [0, 1, 2])
def test_a_fed_result_of_quantising_is_used(output):
    with of.Graph() as graph:
        y = layer(of.placeholder("float32", [1, 5], "x"), WEIGHTS)
    (node,) = (node for node in graph.nodes if node.op.name == "Onnx>DynamicQuantizeLinear")
    value = node.outputs[output]
    feeds = {"x": [[1, 2, 3, 4, 5]], value: np.full(value.shape.dims, 9, value.dtype.numpy)}
    found, expected = (of.Session(graph, optimise=flag).run(y, feeds) for flag in (True, False))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("shift", [lambda w: w, lambda w: w - 3])
def test_large_weights_are_dequantised_once(shift):
    integers, scales = np.resize(WEIGHTS, (600, 500)), np.arange(500, dtype=np.float32)

    def function(x):
        return x @ (shift(ops.cast(of.constant(integers), "float32")) * scales)

    assert optimised(function, noise(2, 600, dtype="float32")) == ["FusedMatMul"]


def test_bias_addend_and_activation_join_the_product():
    def function(x, y):
        return ops.relu(layer(x, WEIGHTS) + np.float32([1, 2, 3, 4]) + y)

    inputs = noise(3, 5, dtype="float32"), noise(3, 4, dtype="float32")
    assert optimised(function, *inputs) == ["QuantisedMatMul"]
