"""TensorFlow's own CPU kernels lack NCHW, groups and some dilations, unless oneDNN is in use.

Those are compared with the same convolution, spelt in the ops that every build has.
"""

import numpy as np
import pytest
import tensorflow as tf

import opforge as of
from tensorflow_comparison import NUMERICALLY, assert_same, both_refuse, compare, random_array

UNIT = [1, 1, 1, 1]


def random_call(seed, dtype="float32", *, square_strides=False, dilate=False):
    """A generator, NHWC images, the first three sizes of a filter, and attrs."""
    rng = np.random.default_rng(seed)
    x = random_array(rng, rng.integers([1, 5, 5, 1], [3, 9, 9, 4]), dtype)
    strides = rng.integers(1, 4, 2).tolist()
    attrs = {
        "strides": [1, strides[0], strides[0 if square_strides else 1], 1],
        "padding": ["SAME", "VALID", "EXPLICIT"][seed % 3],
    }
    if attrs["padding"] == "EXPLICIT":
        attrs["explicit_paddings"] = [0, 0, *rng.integers(0, 4, 4).tolist(), 0, 0]
    if dilate:
        attrs["dilations"] = [1, *rng.integers(1, 3, 2).tolist(), 1]
    return rng, x, (*rng.integers(1, 4, 2).tolist(), x.shape[3]), attrs


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative"])
def test_convolutions_and_their_backprops(op, seed):
    rng, x, filter_sizes, attrs = random_call(seed, square_strides=op != "Conv2D")
    filter = random_array(rng, (*filter_sizes, rng.integers(1, 4)))
    (y,) = compare(op, x, filter, **attrs)
    dy = random_array(rng, y.shape)
    compare(f"{op}BackpropInput", x.shape, filter, dy, **attrs)
    compare(f"{op}BackpropFilter", x, filter.shape, dy, **attrs)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative"])
def test_float_dtypes(op, dtype):
    rng, x, filter_sizes, attrs = random_call(0, "int32", square_strides=True)
    filter = random_array(rng, (*filter_sizes, 2), "int32")
    x, filter = (np.sign(array).astype(of.as_dtype(dtype)) for array in (x, filter))
    compare(op, x, filter, **attrs)


def test_int32():
    rng, x, filter_sizes, attrs = random_call(0, "int32")
    filter = random_array(rng, (*filter_sizes, 2), "int32") * 2**27
    (y,) = compare("Conv2D", x, filter, **attrs)
    compare("Conv2DBackpropInput", x.shape, filter, y, **attrs)


def grouped_by_tensorflow(x, filter, groups, *, dilations, **attrs):
    """Convolves each group alone, by a filter that has zeros between its taps."""
    for axis in (0, 1):
        taps, dilation = filter.shape[axis], dilations[axis + 1]
        spread = np.eye((taps - 1) * dilation + 1, dtype="float32")[:, ::dilation]
        filter = tf.einsum(["ah,hwio->awio", "aw,hwio->haio"][axis], spread, filter)
    pairs = zip(tf.split(x, groups, 3), tf.split(filter, groups, 3), strict=True)
    return tf.concat([tf.raw_ops.Conv2D(input=a, filter=b, **attrs) for a, b in pairs], 3)


def in_nchw(attrs):
    def reorder(values):
        return np.reshape(values, (4, -1))[[0, 3, 1, 2]].ravel().tolist()

    lists = {name: reorder(value) for name, value in attrs.items() if name != "padding"}
    return {**attrs, **lists, "data_format": "NCHW"}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative"])
def test_layouts_groups_and_dilations(op, data_format, seed):
    rng, x, filter_sizes, attrs = random_call(seed, dilate=True)
    if op == "Conv2D":
        groups = 1 + seed % 2
        x = random_array(rng, (*x.shape[:3], x.shape[3] * groups))
        filter = dense = random_array(rng, (*filter_sizes, 2 * groups))
    else:
        groups, filter = x.shape[3], random_array(rng, (*filter_sizes, 1 + seed % 2))
        dense = filter.reshape(*filter.shape[:2], 1, -1)
    sources = [tf.constant(x), tf.constant(dense)]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        y = grouped_by_tensorflow(*sources, groups, **attrs)
    dy = random_array(rng, y.shape)
    dx, dfilter = (gradient.numpy() for gradient in tape.gradient(y, sources, tf.constant(dy)))

    if data_format == "NCHW":
        x, y, dx, dy = (np.transpose(images, (0, 3, 1, 2)) for images in (x, y, dx, dy))
        attrs = in_nchw(attrs)
    with of.Graph() as graph:
        inputs = [of.constant(x), of.constant(filter)]
        output = of.get_op(op)(*inputs, **attrs)
        results = [output, *of.gradients(output * dy, inputs)]
    expected = [y, dx, dfilter.reshape(filter.shape)]
    for result, value, wanted in zip(
        results, of.Session(graph).run(results), expected, strict=True
    ):
        assert of.shape_of(result) == tuple(wanted.shape)
        assert_same(value, wanted)


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative"])
def test_empty_batch(op):
    """Here oneDNN gives the input's shape, and one of TensorFlow's gradients is left unset."""
    x, filter = ones(0, 3, 3, 1), ones(2, 2, 1, 1)
    compare(op, x, filter, strides=UNIT, padding="SAME", gradients=NUMERICALLY)


def test_backprop_input_from_height_and_width():
    rng = np.random.default_rng(0)
    filter, dy = random_array(rng, (2, 3, 2, 4)), random_array(rng, (2, 3, 2, 4))
    compare("Conv2DBackpropInput", [5, 4], filter, dy, strides=[1, 2, 2, 1], padding="SAME")


@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative"])
def test_nan_and_infinity_reach_only_their_windows(op):
    x = ones(1, 5, 5, 1)
    x[0, 0, 0], x[0, 4, 4] = np.nan, np.inf
    compare(op, x, ones(2, 2, 1, 1), strides=UNIT, padding="SAME", gradients=False)


@pytest.mark.parametrize(
    ("x", "filter", "attrs"),
    [
        ((1, 2, 2, 1), (4, 4, 1, 1), {}),
        ((1, 2, 2, 3), (1, 1, 2, 2), {}),
        ((1, 2, 2, 4), (1, 1, 2, 3), {}),
        ((1, 2, 2, 1), (0, 1, 1, 1), {}),
        ((1, 2, 2, 0), (1, 1, 0, 1), {}),
        ((2, 2, 1), (1, 1, 1, 1), {}),
        ((2, 2, 2, 1), (1, 1, 1, 1), {"strides": [2, 1, 1, 1]}),
        ((1, 2, 2, 1), (1, 1, 1, 1), {"strides": [1, 1]}),
        ((1, 2, 2, 1), (1, 1, 1, 1), {"dilations": [1, 1, 1, 2]}),
        ((1, 2, 2, 1), (1, 1, 1, 1), {"dilations": [1, 0, 1, 1]}),
    ],
)
def test_refusals(x, filter, attrs):
    both_refuse("Conv2D", ones(*x), ones(*filter), **{"strides": UNIT, "padding": "VALID", **attrs})


def test_backprop_of_the_wrong_shape_is_refused():
    filter, dy = ones(2, 2, 1, 1), ones(1, 3, 2, 1)
    both_refuse("Conv2DBackpropInput", [1, 3, 3, 1], filter, dy, strides=UNIT, padding="VALID")
