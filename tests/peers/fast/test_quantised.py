import numpy as np
import pytest

from opforge_kernels.fast.jobs import ACTIVATIONS
from opforge_kernels.numpy import quantised
from opforge_ops.quantised import QuantisedMatMul
from tuned_kernels import assert_agrees, fenced, natively, normal

LOOPS = ["quantised.find_extremes", "quantised.quantise", "quantised.product"]


def check(x, weights, addends=(), activation="None", loops=LOOPS, tolerance=0):
    columns = weights.shape[1]
    attrs = {"scales": normal(columns) / 999, "bias": normal(columns, seed=1)}
    attrs |= {"weights": weights, "activation": activation}
    found, ran = natively(QuantisedMatMul, x, list(addends), **attrs)
    assert ran == loops
    assert_agrees(found, quantised.mat_mul(x, list(addends), **attrs), tolerance)


def integers(*shape):
    return np.random.default_rng(shape).integers(-255, 256, shape, np.int16)


@pytest.mark.parametrize("rows", [*range(1, 8), 193, 401])
@pytest.mark.parametrize(("depth", "columns"), [(1, 17_001), (127, 144), (258, 77), (16_399, 1)])
def test_every_remainder_is_exact(rows, depth, columns):
    check(normal(rows, depth), integers(depth, columns), [normal(rows, columns)])


@pytest.mark.parametrize("depth", [33_025, 70_001])
def test_the_largest_terms_do_not_saturate(depth):
    check(fenced(np.ones((7, depth), np.float32)), np.full((depth, 3), -255, np.int16))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(activation):
    check(normal(3, 50, 130), integers(130, 110), [normal(110)], activation, tolerance=1e-6)


@pytest.mark.parametrize(
    "change",
    [abs, lambda x: -abs(x), lambda x: x * 0, lambda x: x * 1e-42, lambda x: x[::-2, ::-1]],
)
def test_any_range_and_layout(change):
    check(change(normal(600, 130)), integers(130, 40))


def test_ties_go_to_even():
    check(fenced(np.float32(np.arange(511 * 2).reshape(2, 511) % 511 - 7)), integers(511, 40))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("row", [0, 599])
def test_what_is_not_finite_spoils_every_result(value, row):
    x = normal(600, 130)
    x[row, 77] = value
    check(x, integers(130, 40))


@pytest.mark.parametrize("shape", [(0, 400, 400), (400, 0, 400), (400, 400, 0), (8, 8, 8)])
def test_empty_and_small_products_stay_on_numpy(shape):
    check(normal(*shape[:2]), integers(*shape[1:]), loops=[])
