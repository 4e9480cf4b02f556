import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opforge as of


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Relu", [0, 0, 1000, np.inf, np.nan]),
        ("Relu6", [0, 0, 6, 6, np.nan]),
        ("LeakyRelu", [-np.inf, -200, 1000, np.inf, np.nan]),
        ("ThresholdRelu", [0, 0, 1000, np.inf, 0]),
        ("Elu", [-1, -1, 1000, np.inf, np.nan]),
        ("Sigmoid", [0, 0, 1, 1, np.nan]),
        ("Softplus", [0, 0, 1000, np.inf, np.nan]),
    ],
)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_extreme_inputs(name, expected, dtype):
    x = np.array([-np.inf, -1000, 1000, np.inf, np.nan], of.as_dtype(dtype))
    assert_array_equal(of.get_op(name)(x).astype(float), expected)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_threshold_relu_drops_the_threshold_itself(dtype):
    x = of.Tensor([-1, 0.1, 0.25], dtype)
    assert of.ops.threshold_relu(x, 0.1).data.tolist() == [0, 0, 0.25]
    slope = of.grad(lambda x: of.ops.sum(of.ops.threshold_relu(x, 0.1), 0))
    assert slope(x).data.tolist() == [0, 0, 1]


def test_threshold_relu_on_integers():
    assert of.ops.threshold_relu([-2, -1, 0, 1], thresh=-1.5).data.tolist() == [0, -1, 0, 1]
    assert of.ops.threshold_relu(np.uint8([0, 255]), thresh=300).tolist() == [0, 0]


def test_elu_keeps_the_precision_of_a_small_input():
    assert of.ops.elu(np.float64(-1e-20)) == -1e-20
