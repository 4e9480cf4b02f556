"""Sums of very many terms, against float64. With one sign, rounding errors do not cancel."""

import numpy as np
import pytest

import opforge as of
from opforge_kernels.numpy import convolution, fused, pooling, softmax
from opforge_ops.fused import Attention, FusedConv2D, FusedMatMul, LayerNorm
from tuned_kernels import assert_agrees, natively, normal

VALID = {"strides": (1, 1, 1, 1), "padding": "VALID", "data_format": "NHWC"}


def constant(*shape):
    return np.full(shape, 0.1, np.float32)


def uniform(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def dwarfed(*shape):
    """Each row is a 1, then numbers that are just too small to change it."""
    x = np.full(shape, 0.99 * 2**-24, np.float32)
    x[..., 0] = 1
    return x


with_any_terms = pytest.mark.parametrize("terms", [constant, uniform, dwarfed])


def product(x, weights):
    attrs = {"weights": weights, "bias": np.zeros_like(weights[0]), "activation": "None"}
    y, loops = natively(FusedMatMul, x, [], **attrs)
    assert loops[-1] == "products.product"
    return y


@with_any_terms
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (99, 128, 200),
        (99, 129, 200),
        (17, 4096, 40),
        (17, 4097, 40),
        (9, 150_528, 4),
        (1, 2_000_003, 1),
    ],
)
def test_product(rows, depth, columns, terms):
    x, weights = terms(rows, depth), np.ones((depth, columns), np.float32)
    np.testing.assert_allclose(product(x, weights), x.astype(float) @ weights, rtol=1e-5)


@pytest.mark.parametrize("place", [0, 127, 128, -1])
@pytest.mark.parametrize("depth", [4096, 5000])
def test_a_long_product_keeps_infinity(place, depth):
    x = constant(4, depth)
    x[:, place] = np.inf, -np.inf, np.nan, np.inf
    x[3, 2500] = -np.inf
    y = product(x, constant(depth, 32))
    np.testing.assert_array_equal(y.T, [[np.inf, -np.inf, np.nan, np.nan]] * 32)


def test_a_long_product_overflows_to_infinity():
    assert (product(constant(4, 5000) * 1e37, np.ones((5000, 32), np.float32)) == np.inf).all()


@with_any_terms
@pytest.mark.parametrize(
    ("taps", "channels", "dilation"), [(224, 3, 1), (150, 1, 2), (1, 100_000, 1), (7, 2049, 1)]
)
def test_convolution(taps, channels, dilation, terms):
    size = taps * dilation + 2
    x, filter = terms(1, size, size, channels), np.ones((taps, taps, channels, 8), np.float32)
    attrs = VALID | {"dilations": (1, dilation, dilation, 1)}
    y, loops = natively(of.ops.conv2d, x, filter, **attrs)
    assert loops[-1] == "products.product"
    exact = convolution.convolve(x.astype(float), filter.astype(float), **attrs)
    np.testing.assert_allclose(y, exact, rtol=1e-5)


@pytest.mark.parametrize("terms", [constant, uniform])
def test_winograd_over_many_channels(terms):
    x, filter = terms(1, 14, 18, 8192), np.tile(normal(3, 3, 1, 16) / 4 + 1, (8192, 1))
    filter[0, 0] *= -1
    attrs = {"filter": filter, "bias": np.zeros(16, np.float32), "activation": "None", **VALID}
    y, loops = natively(FusedConv2D, x, [], **attrs)
    assert loops[-1] == "winograd.convolve"
    exact = convolution.convolve(x.astype(float), filter.astype(float), **VALID)
    np.testing.assert_allclose(y, exact, rtol=1e-5)


def attend(queries, keys, values, scale):
    y, loops = natively(Attention, queries, keys, values, [], scale=scale)
    assert loops == ["attention.attend"]
    exact = fused.attention(*(x.astype(float) for x in (queries, keys, values)), [], scale=scale)
    np.testing.assert_allclose(y, exact, rtol=1e-5)


@with_any_terms
def test_attention_over_a_long_sequence(terms):
    length = 600_001
    attend(constant(2, 1) * 10, np.log(terms(1, length) + 1e-9), constant(length, 2), scale=1.0)


def test_attention_over_deep_keys():
    depth, values = 100_000, np.float32([[1], [0]]).repeat(60_000, axis=1)
    keys = np.stack([constant(depth), constant(depth) * 7], axis=1)
    attend(np.ones((9, depth), np.float32), keys, values, scale=2 / depth)


@with_any_terms
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(name, terms):
    x = np.log(terms(1, 3_000_001) + 1e-9)
    y, loops = natively(getattr(of.ops, name), x)
    assert loops == ["normalisation.softmax"]
    exact = getattr(softmax, name)(x.astype(float))
    np.testing.assert_allclose(y, exact, rtol=1e-5, atol=1e-5 * (name == "log_softmax"))


@pytest.mark.parametrize("shape", [(100, 384), (1, 3_000_001)])
@pytest.mark.parametrize("mean", [0.1, 1000.1, -1e6])
def test_layer_norm_of_rows_far_from_zero(shape, mean):
    x = np.resize(np.float32([0, 0, 1]), shape) + np.float32(mean)
    attrs = {"scale": constant(shape[1]), "offset": constant(shape[1]), "epsilon": 1e-12}
    y, loops = natively(LayerNorm, x, **attrs)
    assert loops == ["normalisation.layer_norm"]
    assert_agrees(y.astype(float), fused.layer_norm(x.astype(float), **attrs))


@with_any_terms
def test_the_largest_window(terms):
    x, ksize = terms(1, 16, 99, 128).swapaxes(1, 3), (1, 128, 1, 1)
    exact = pooling.avg_pool(x.astype(float), ksize=ksize, **VALID)
    mean, loops = natively(of.ops.avg_pool, x, ksize=ksize, **VALID)
    filter = np.full((128, 1, 16, 1), 1 / 128, np.float32)
    weighted, more = natively(of.ops.depthwise_conv2d_native, x, filter, **VALID)
    assert loops == more == ["windows.combine"]
    np.testing.assert_allclose([mean, weighted], [exact, exact], rtol=1e-5)
