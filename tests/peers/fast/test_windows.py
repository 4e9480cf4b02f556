import functools

import numpy as np
import pytest

import opforge as of
from opforge_kernels.numpy import convolution, fused, pooling
from opforge_ops.fused import FusedDepthwiseConv2D
from tuned_kernels import compare, fenced, normal, spoilt

LOOP = "windows.combine"
max_pool = functools.partial(pooling.max_pool, T=of.as_dtype("float"))


def case(seed, paddings):
    """Images, the size of a window, and the attrs that place it."""
    rng = np.random.default_rng(seed)
    taps, strides = rng.integers(1, [[6], [4]], (2, 2)).tolist()
    window = {"strides": (1, *strides, 1), "padding": str(rng.choice(paddings))}
    if window["padding"] == "EXPLICIT":
        sizes = rng.integers(0, np.repeat(taps, 2)).tolist()
        window["explicit_paddings"] = (0, 0, *sizes, 0, 0)
    channels = rng.choice([8, 16, 23, 64])
    batch = 1 + (1 << 17) // (100 * channels * np.prod(taps))
    x = spoilt(normal(batch, 39, rng.integers(40, 44), channels))
    return x, taps, window | {"data_format": "NHWC"}


@pytest.mark.parametrize("seed", range(25))
def test_depthwise(seed):
    x, taps, window = case(seed, ["SAME", "VALID", "EXPLICIT"])
    window["dilations"] = (1, 1 + seed % 2, 1 + seed % 3 // 2, 1)
    filter = spoilt(normal(*taps, x.shape[3], 1 + seed % 5 // 4))
    compare(
        of.ops.depthwise_conv2d_native, convolution.depthwise_conv2d, x, filter, loop=LOOP, **window
    )
    addend = normal(*convolution.depthwise_conv2d(x, filter, **window).shape, seed=1)
    attrs = {"filter": filter, "bias": normal(addend.shape[3]), "activation": "Relu6", **window}
    compare(FusedDepthwiseConv2D, fused.depthwise_conv2d, x, [addend], loop=LOOP, **attrs)


@pytest.mark.parametrize("seed", range(25))
def test_max_pool(seed):
    x, taps, window = case(seed, ["SAME", "VALID", "EXPLICIT"])
    x[0, :6, :6, 0], x[0, :6, :6, 1] = np.nan, -np.inf
    compare(of.ops.max_pool, max_pool, x, loop=LOOP, ksize=(1, *taps, 1), **window)


@pytest.mark.parametrize("seed", range(25))
def test_avg_pool(seed):
    x, taps, window = case(seed, ["SAME", "VALID"])
    compare(of.ops.avg_pool, pooling.avg_pool, x, loop=LOOP, ksize=(1, *taps, 1), **window)


def test_nchw():
    attrs = {"ksize": (1, 1, 3, 2), "strides": (1, 1, 1, 2), "padding": "SAME"}
    x = fenced(normal(2, 40, 50, 20).transpose(0, 3, 1, 2))
    compare(of.ops.max_pool, max_pool, x, loop=LOOP, data_format="NCHW", **attrs)


@pytest.mark.parametrize(
    ("shape", "ksize"),
    [
        ((1, 8, 8, 16), (1, 2, 2, 1)),
        ((0, 99, 99, 16), (1, 2, 2, 1)),
        ((1, 300, 300, 3), (1, 2, 2, 1)),
        ((1, 50, 50, 16), (1, 12, 12, 1)),
        ((1, 99, 99, 32), (1, 1, 1, 2)),
    ],
    ids=["small", "empty", "few channels", "large window", "across channels"],
)
def test_what_stays_on_numpy(shape, ksize):
    attrs = {"ksize": ksize, "strides": (1, 1, 1, ksize[3]), "padding": "SAME"}
    compare(of.ops.max_pool, max_pool, normal(*shape), loop=None, data_format="NHWC", **attrs)
