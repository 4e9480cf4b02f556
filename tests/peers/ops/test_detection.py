import numpy as np
import pytest

import opforge as of
from tensorflow_comparison import NUMERICALLY, both_refuse, compare, random_array

V3, V4, V5 = (f"NonMaxSuppressionV{version}" for version in (3, 4, 5))


def candidates(seed, count=40, dtype="float32"):
    """On a coarse grid, so that there are ties, flipped corners and boxes with no area."""
    rng = np.random.default_rng(seed)
    return rng.integers(0, 6, (count, 4)).astype(dtype), (rng.integers(-8, 9, count) / 8).astype(
        dtype
    )


def scalars(*values, dtype="float32"):
    return [np.array(value, dtype) for value in values]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("limit", "iou", "least"), [(50, 0.5, -np.inf), (5, 0, 0.25), (0, 1, 0)])
def test_hard_suppression(seed, limit, iou, least):
    inputs, pad = (*candidates(seed), limit, *scalars(iou, least)), bool(seed % 2)
    compare(V3, *inputs)
    compare(V4, *inputs, pad_to_max_output_size=pad)
    compare(V5, *inputs, *scalars(0), pad_to_max_output_size=pad, gradients=False)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("least", [-np.inf, -0.5, 0.1])
def test_soft_suppression(seed, least):
    boxes, scores = candidates(seed)[0], random_array(np.random.default_rng(seed), 40)
    compare(V5, boxes, scores, 50, *scalars(0.5, least, 0.25), gradients=False)


def test_half_precision():
    boxes, scores = candidates(0, dtype="float16")
    compare(V3, boxes, scores, 50, *scalars(0.2, 0.12499))  # float16 would round both
    compare(V5, boxes, scores, 50, *scalars(0.4, 0, 0, dtype="float16"), gradients=False)


def test_no_boxes_and_scores_that_are_not_finite():
    boxes, _ = candidates(1, 4)
    compare(V3, boxes, np.float32([np.nan, np.inf, -np.inf, 1]), 9, *scalars(1, -np.inf))
    compare(V4, *candidates(0, 0), 3, *scalars(0.5, 0), pad_to_max_output_size=True)


def test_refused_suppression():
    boxes, scores = candidates(0, 3)
    both_refuse(V3, boxes[:, :3], scores, 2, *scalars(0.5, 0))
    both_refuse(V3, boxes, scores[:2], 2, *scalars(0.5, 0))
    assert "iou_threshold" in str(both_refuse(V3, boxes, scores, 2, *scalars(1.5, 0)))
    assert "soft_nms_sigma" in str(both_refuse(V5, boxes, scores, 2, *scalars(0.5, 0, -1)))
    negative = both_refuse(V4, boxes, scores, -1, *scalars(0.5, 0), pad_to_max_output_size=True)
    assert "max_output_size" in str(negative)


def crop_call(seed, dtype="float32"):
    rng = np.random.default_rng(seed)
    image = random_array(rng, rng.integers(1, [3, 7, 7, 3]), dtype)
    boxes = np.float32([*rng.uniform(-0.3, 1.3, (4, 4)), [0, 0, 1, 1], [1, 0.5, 0, 0.5]])
    return image, boxes, rng.integers(0, len(image), 6, "int32"), rng.integers(1, 8, 2, "int32")


@pytest.mark.parametrize("seed", range(8))
def test_crops(seed):
    """TensorFlow gives the boxes a bilinear crop's gradient, even where the method is another."""
    compare("CropAndResize", *crop_call(seed), extrapolation_value=7.0)
    compare("CropAndResize", *crop_call(seed), method="nearest", gradients=False)


@pytest.mark.parametrize("dtype", ["float16", "float64", "uint8", "int64"])
def test_crops_of_other_dtypes(dtype):
    compare("CropAndResize", *crop_call(0, dtype), gradients=False)


def test_no_crops():
    image, boxes, indices, size = crop_call(0)
    compare("CropAndResize", image, boxes[:0], indices[:0], size, gradients=NUMERICALLY)


def test_refused_crops():
    image, boxes, indices, size = crop_call(0)
    for index in -1, len(image):
        with pytest.raises(of.KernelError, match=f"index {index} is outside"):
            of.ops.crop_and_resize(image, boxes[:1], [index], size)
    both_refuse("CropAndResize", image, boxes, indices[1:], size)
    both_refuse("CropAndResize", image, boxes, indices, [0, 2])
    both_refuse("CropAndResize", image[:, :0], boxes, indices, size)


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
def test_a_box_that_is_not_finite_gives_nan(method):
    boxes = [[0, 0, np.inf, 1], [0, np.nan, 1, 1], [0, 0, 1, 1]]
    crops = of.ops.crop_and_resize(np.ones((1, 2, 2, 1)), boxes, [0, 0, 0], [2, 1], method)
    np.testing.assert_array_equal(crops.ravel(), [np.nan] * 4 + [1, 1])
