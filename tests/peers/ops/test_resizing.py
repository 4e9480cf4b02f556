import numpy as np
import pytest
import tensorflow as tf

import opforge as of
from tensorflow_comparison import assert_same, both_refuse, compare, random_array

OPS = ["ResizeNearestNeighbor", "ResizeBilinear"]
ALIGNMENTS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]


@pytest.mark.parametrize("attrs", ALIGNMENTS)
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((2, 3, 7, 2), [8, 4]),
        ((1, 1, 5, 3), [3, 1]),
        ((1, 2, 3, 1), [2, 3]),
        ((0, 2, 2, 1), [3, 3]),
    ],
)
def test_resizing_and_its_gradients(shape, size, attrs):
    rng = np.random.default_rng(0)
    x = random_array(rng, shape)
    (y,) = compare("ResizeBilinear", x, size, **attrs)
    compare("ResizeNearestNeighbor", x, size, **attrs)
    dy = random_array(rng, y.shape)
    compare("ResizeBilinearGrad", dy, x, **attrs)
    compare("ResizeNearestNeighborGrad", dy, shape[1:3], **attrs)


@pytest.mark.parametrize("attrs", ALIGNMENTS)
@pytest.mark.parametrize("op", OPS)
def test_rounding_picks_the_same_pixels(op, attrs):
    rng = np.random.default_rng(0)
    for *old, height, width in rng.integers(1, 100, (150, 4)).tolist():
        x = random_array(rng, (1, *old, 1))
        expected = getattr(tf.raw_ops, op)(images=x, size=[height, width], **attrs)
        assert_same(of.get_op(op)(x, [height, width], **attrs), expected)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64", "int8", "int64", "uint8"])
@pytest.mark.parametrize("op", OPS)
def test_dtypes(op, dtype):
    x = random_array(np.random.default_rng(0), (1, 3, 4, 2), dtype)
    compare(op, x, [5, 3], tolerance=1e-6 if dtype == "float64" else None)


@pytest.mark.parametrize("width", [3, 6])
@pytest.mark.parametrize("op", OPS)
def test_infinity(op, width):
    compare(op, np.float32([1, np.inf, 2]).reshape(1, 1, 3, 1), [1, width], gradients=False)


@pytest.mark.parametrize(
    ("shape", "size", "attrs"),
    [
        ((1, 2, 2, 1), [0, 2], {}),
        ((1, 2, 2, 1), [2, -1], {}),
        ((1, 2, 2, 1), [2, 2, 2], {}),
        ((1, 0, 2, 1), [2, 2], {}),
        ((1, 2, 2, 0), [2, 2], {}),
        ((2, 2, 1), [2, 2], {}),
        ((1, 2, 2, 1), [3, 3], {"align_corners": True, "half_pixel_centers": True}),
    ],
)
@pytest.mark.parametrize("op", OPS)
def test_refusals(op, shape, size, attrs):
    both_refuse(op, np.ones(shape, np.float32), size, **attrs)
