"""Convolution and pooling along three axes."""

import numpy as np
import pytest
import tensorflow as tf

import opforge as of
from tensorflow_comparison import NUMERICALLY, assert_same, both_refuse, compare, random_array

UNIT = [1, 1, 1, 1, 1]
CHANNELS_FIRST = [0, 4, 1, 2, 3]


def random_call(seed, dtype="float32"):
    """A generator, NDHWC volumes, the taps of a window, and the attrs that place it."""
    rng = np.random.default_rng(seed)
    x = random_array(rng, rng.integers([1, 3, 3, 3, 1], [3, 7, 7, 7, 4]), dtype)
    taps = rng.integers(1, 4, 3).tolist()
    strides = rng.integers(1, np.add(taps, 2)).tolist()  # for longer ones, see the test of them
    return rng, x, taps, {"strides": [1, *strides, 1], "padding": ["SAME", "VALID"][seed % 2]}


@pytest.mark.parametrize("seed", range(4))
def test_convolution_and_its_backprops(seed):
    rng, x, taps, attrs = random_call(seed)
    filter = random_array(rng, (*taps, x.shape[-1], 2))
    (y,) = compare("Conv3D", x, filter, **attrs)
    dy = random_array(rng, y.shape)
    compare("Conv3DBackpropInputV2", np.array(x.shape, "int32"), filter, dy, **attrs)
    compare("Conv3DBackpropFilterV2", x, filter.shape, dy, **attrs)


@pytest.mark.parametrize("seed", range(3))
def test_layout_groups_and_dilations(seed):
    """Which TensorFlow's CPU kernels lack, so it convolves each group by a filter with gaps."""
    rng, x, taps, attrs = random_call(2 * seed)
    x = np.concatenate([x, x[:, ::-1]], -1)
    filter = random_array(rng, (*taps, x.shape[-1] // 2, 4))
    spread = np.zeros((2 * taps[0] - 1, taps[1], 3 * taps[2] - 2, *filter.shape[3:]), "float32")
    spread[::2, :, ::3] = filter
    sources = [tf.constant(x), tf.constant(spread)]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        pairs = zip(*(tf.split(source, 2, 4) for source in sources), strict=True)
        y = tf.concat([tf.raw_ops.Conv3D(input=a, filter=b, **attrs) for a, b in pairs], 4)
    dx, dspread = tape.gradient(y, sources, y)

    def convolve(x, filter):
        strides, first = [1, 1, *attrs["strides"][1:4]], of.ops.transpose(x, CHANNELS_FIRST)
        return of.ops.conv3d(first, filter, strides, "SAME", "NCDHW", [1, 1, 2, 1, 3])

    assert_same(convolve(x, filter), np.transpose(y, CHANNELS_FIRST))
    found = of.grad(lambda *inputs: of.ops.sum(convolve(*inputs) ** 2 / 2, range(5)), (0, 1))
    for ours, theirs in zip(found(x, filter), [dx, dspread[::2, :, ::3]], strict=True):
        assert_same(ours, theirs, 1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_pooling_and_its_gradient_ops(seed):
    rng, x, taps, attrs = random_call(seed)
    attrs["ksize"] = [1, *taps, 1]
    (y,) = compare("MaxPool3D", x, **attrs)
    dy = random_array(rng, y.shape)
    compare("MaxPool3DGrad", x, y, dy, **attrs)
    compare("MaxPool3DGradGrad", x, y, random_array(rng, x.shape), **attrs)
    compare("AvgPool3D", x, **attrs)
    compare("AvgPool3DGrad", x.shape, dy, **attrs)


@pytest.mark.parametrize("op", ["MaxPool3D", "AvgPool3D"])
def test_pooling_with_channels_first(op):
    _, x, taps, attrs = random_call(0)
    (y,) = compare(op, x, ksize=[1, *taps, 1], **attrs, gradients=False)
    window = [1, 1, *taps], [1, 1, *attrs["strides"][1:4]], "SAME", "NCDHW"
    assert_same(of.get_op(op)(x.transpose(CHANNELS_FIRST), *window), y.transpose(CHANNELS_FIRST))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_float_dtypes(dtype):
    rng, x, taps, attrs = random_call(0, "int32")
    filter = random_array(rng, (*taps, x.shape[-1], 2), "int32")
    x, filter = (np.sign(array).astype(of.as_dtype(dtype)) for array in (x, filter))
    compare("Conv3D", x, filter, **attrs, gradients=dtype == "float64")
    if dtype == "bfloat16":
        for op in "MaxPool3D", "AvgPool3D":
            compare(op, x, ksize=[1, *taps, 1], **attrs, gradients=False)


def test_strides_that_leave_the_end_unread():
    """They need no padding. Without oneDNN, TensorFlow's SAME shifts them, but not its gradient."""
    x, strides = np.arange(6, dtype="float32").reshape(1, 6, 1, 1, 1), [1, 3, 1, 1, 1]

    def windows(module, padding):
        pools = (pool(x, UNIT, strides, padding) for pool in (module.max_pool3d, module.avg_pool3d))
        return module.conv3d(x, ones(*UNIT), strides, padding), *pools

    for ours, theirs in zip(windows(of.ops, "SAME"), windows(tf.nn, "VALID"), strict=True):
        assert_same(ours, theirs)


def test_the_first_of_equal_values_gets_the_gradient():
    """As in MaxPool. TensorFlow's CPU kernel gives each of them all of it."""
    dx = of.grad(of.ops.max_pool3d)(ones(1, 2, 2, 2, 1), [1, 2, 2, 2, 1], UNIT, "VALID")
    assert dx.ravel().tolist() == [1, 0, 0, 0, 0, 0, 0, 0]


def test_nan_and_infinity():
    x = np.float32([1, np.nan, 2, np.inf, np.nan, np.nan, -np.inf, -np.inf]).reshape(1, -1, 1, 1, 1)
    attrs = {"strides": UNIT, "padding": "SAME", "gradients": False}
    compare("Conv3D", x, np.ones((2, 1, 1, 1, 1), "float32"), **attrs)
    compare("AvgPool3D", x, ksize=[1, 2, 1, 1, 1], **attrs)
    # What TensorFlow's MaxPool3D does with NaN depends on the number of channels.
    expected = tf.nn.max_pool2d(x[..., 0], [1, 2, 1, 1], 1, "SAME")
    assert_same(of.ops.max_pool3d(x, [1, 2, 1, 1, 1], UNIT, "SAME")[..., 0], expected)


def ones(*shape):
    return np.ones(shape, np.float32)


def test_empty_batch():
    x, attrs = ones(0, 2, 2, 2, 1), {"strides": UNIT, "padding": "SAME", "gradients": NUMERICALLY}
    compare("Conv3D", x, ones(2, 2, 2, 1, 1), **attrs)
    for op in "MaxPool3D", "AvgPool3D":
        compare(op, x, ksize=[1, 2, 2, 2, 1], **attrs)


@pytest.mark.parametrize(
    ("filter", "attrs"),
    [
        ((4, 1, 1, 3, 1), {}),
        ((1, 1, 1, 2, 1), {}),
        ((1, 1, 3, 1), {}),
        ((1, 1, 1, 3, 1), {"strides": [2, 1, 1, 1, 1]}),
        ((1, 1, 1, 3, 1), {"strides": [1, 1, 1, 1]}),
        ((1, 1, 1, 3, 1), {"padding": "EXPLICIT"}),
    ],
)
def test_refused_convolutions(filter, attrs):
    attrs = {"strides": UNIT, "padding": "VALID", **attrs}
    both_refuse("Conv3D", ones(2, 2, 2, 2, 3), ones(*filter), **attrs)


@pytest.mark.parametrize("op", ["MaxPool3D", "AvgPool3D"])
@pytest.mark.parametrize("ksize", [[1, 4, 1, 1, 1], [1, 0, 1, 1, 1], [2, 1, 1, 1, 1], [1, 1, 1, 1]])
def test_refused_pooling(op, ksize):
    both_refuse(op, ones(2, 2, 2, 2, 2), ksize=ksize, strides=UNIT, padding="VALID")
