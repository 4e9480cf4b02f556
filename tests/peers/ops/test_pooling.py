import numpy as np
import pytest

import opforge as of
from tensorflow_comparison import NUMERICALLY, assert_same, both_refuse, compare, random_array

UNIT = [1, 1, 1, 1]


def random_call(seed, padding, dtype="float32"):
    rng = np.random.default_rng(seed)
    x = random_array(rng, rng.integers([1, 4, 4, 1], [3, 9, 9, 4]), dtype)
    height, width, *strides = rng.integers(1, 5, 4).tolist()
    attrs = {"ksize": [1, height, width, 1], "strides": [1, *strides, 1], "padding": padding}
    if padding == "EXPLICIT":
        paddings = rng.integers(0, [height, height, width, width]).tolist()
        attrs["explicit_paddings"] = [0, 0, *paddings, 0, 0]
    return rng, x, attrs


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("padding", ["SAME", "VALID", "EXPLICIT"])
def test_max_pool(padding, seed):
    rng, x, attrs = random_call(seed, padding)
    (y,) = compare("MaxPool", x, **attrs)
    dy, is_implicit = random_array(rng, y.shape), padding != "EXPLICIT"
    compare("MaxPoolGrad", x, y, dy, **attrs, gradients=is_implicit or NUMERICALLY)
    if is_implicit:
        compare("MaxPoolGradGrad", x, y, random_array(rng, x.shape), **attrs)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_avg_pool(padding, seed):
    rng, x, attrs = random_call(seed, padding)
    (y,) = compare("AvgPool", x, **attrs)
    compare("AvgPoolGrad", x.shape, random_array(rng, y.shape), **attrs)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
@pytest.mark.parametrize("op", ["MaxPool", "AvgPool"])
def test_float_dtypes(op, dtype):
    _, x, attrs = random_call(1, "SAME", dtype)
    compare(op, x, **attrs)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "uint8", "uint16"])
def test_max_pool_of_integers(dtype):
    _, x, attrs = random_call(1, "SAME", dtype)
    compare("MaxPool", x, **attrs)


@pytest.mark.parametrize("seed", range(4))
def test_the_first_of_equal_values_gets_the_gradient(seed):
    _, x, attrs = random_call(seed, "SAME")
    compare("MaxPool", np.sign(x), **attrs)


def test_nan_and_infinity():
    x = np.float32([1, np.nan, 2, np.inf, np.nan, np.nan, -np.inf, -np.inf]).reshape(1, 1, -1, 1)
    for op in ("MaxPool", "AvgPool"):
        compare(op, x, ksize=[1, 1, 2, 1], strides=UNIT, padding="SAME", gradients=False)


@pytest.mark.parametrize("op", ["MaxPool", "AvgPool"])
@pytest.mark.parametrize("shape", [(0, 3, 3, 2), (1, 2, 3, 2)])
def test_empty_batch_and_window_larger_than_the_image(op, shape):
    x = random_array(np.random.default_rng(0), shape)
    compare(op, x, ksize=[1, 4, 9, 1], strides=[1, 1, 2, 1], padding="SAME")


def test_max_pool_across_channels():
    x, runs = random_array(np.random.default_rng(0), (2, 2, 3, 6)), [1, 1, 1, 3]
    compare("MaxPool", x, ksize=runs, strides=runs, padding="VALID", gradients=NUMERICALLY)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("op", "padding"), [("MaxPool", "SAME"), ("MaxPool", "EXPLICIT"), ("AvgPool", "SAME")]
)
def test_nchw_is_nhwc_transposed(op, padding, seed):
    """Not every build of TensorFlow pools NCHW on the CPU."""
    rng, x, attrs = random_call(seed, padding)
    order = [0, 3, 1, 2]
    reordered = {
        name: np.reshape(value, (4, -1))[order].ravel().tolist()
        for name, value in attrs.items()
        if name != "padding"
    }
    (y,) = compare(op, x, **attrs)
    dy = random_array(rng, y.shape).transpose(order)
    with of.Graph() as graph:
        x, pool = of.constant(x), of.get_op(op)
        ours = pool(of.ops.transpose(x, order), **reordered, padding=padding, data_format="NCHW")
        checked = of.ops.transpose(pool(x, **attrs), order)
        results = [[output, *of.gradients(output * dy, [x])] for output in (ours, checked)]
    for result, expected in zip(*map(of.Session(graph).run, results), strict=True):
        assert_same(result, expected)


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("MaxPool", {"ksize": [1, 4, 4, 1]}),
        ("MaxPool", {"ksize": [1, 0, 1, 1]}),
        ("MaxPool", {"ksize": [1]}),
        ("MaxPool", {"ksize": [2, 1, 1, 1]}),
        ("MaxPool", {"ksize": [1, 1, 1, 2]}),
        ("MaxPool", {"ksize": [1, 1, 1, 3], "strides": [1, 1, 1, 3]}),
        ("MaxPool", {"ksize": [1, 2, 1, 2], "strides": [1, 1, 1, 2]}),
        ("MaxPool", {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 0, 0, 0, 0]}),
        ("AvgPool", {"ksize": [2, 1, 1, 1]}),
        ("AvgPool", {"strides": [1, 0, 1, 1]}),
    ],
)
def test_refusals(op, attrs):
    x = np.ones((2, 2, 2, 4), np.float32)
    both_refuse(op, x, **{"ksize": UNIT, "strides": UNIT, "padding": "VALID", **attrs})
