"""The ops of detection models: sampling between pixels, and choosing among boxes."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import opforge as of
from onnx_models import assert_same, compare, load, one_node, runtime
from opforge.formats.onnx import Backend


def floats(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(mode, padding_mode, align_corners):
    attrs = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    compare("GridSample", floats(2, 3, 4, 5), floats(2, 5, 3, 2) * 1.5, dynamic=[1], **attrs)


def test_grid_sample_of_volumes_of_one_row_and_in_opset_16():
    compare("GridSample", floats(2, 2, 3, 4, 2), floats(2, 2, 1, 4, 3), dynamic=[1])
    grid, row = floats(1, 3, 3, 2), floats(1, 2, 1, 4)
    compare("GridSample", row, grid, padding_mode="reflection", mode="bilinear", opset=16)


def test_a_point_far_outside_reads_zero_whatever_lies_at_the_edge():
    inputs = [np.full((1, 1, 2, 2), np.nan, np.float32), np.float32([[[[9, 0], [1e30, -1e30]]]])]
    assert Backend.run_model(*one_node("GridSample", inputs, {}))[0].tolist() == [[[[0, 0]]]]


REGIONS = np.float32(
    [[0, 0, 12, 10], [3.3, 1.2, 4.1, 9], [-6, -4, 20, 5], [4, 4, 4, 4], [6, 6, 2, 3]]
)
OWNERS = np.int64([1, 0, 1, 1, 0])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("shift", ["half_pixel", "output_half_pixel"])
def test_roi_align(mode, sampling_ratio, shift):
    attrs = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "mode": mode}
    attrs |= {"sampling_ratio": sampling_ratio, "coordinate_transformation_mode": shift}
    compare("RoiAlign", floats(2, 3, 6, 7), REGIONS, OWNERS, dynamic=[1, 2], **attrs)


def test_roi_align_in_opset_10_and_with_no_regions_or_a_bad_index():
    x = floats(2, 3, 6, 7)
    compare("RoiAlign", x, REGIONS, OWNERS, opset=10)
    compare("RoiAlign", x, REGIONS[:0], OWNERS[:0], dynamic=[1, 2])
    with pytest.raises(of.KernelError, match=r"index 2 is outside \[0, 2\)"):
        Backend.run_model(*one_node("RoiAlign", [x, REGIONS, OWNERS + 1], {}, fed=(0, 2)))


def test_deformable_convolution():
    attrs = {"group": 2, "offset_group": 3, "strides": [2, 1], "dilations": [1, 2]}
    inputs = [floats(2, 6, 5, 6), floats(4, 3, 2, 3), floats(2, 36, 3, 3), floats(4)]
    inputs.append(floats(2, 18, 3, 3))
    for symbolic in False, True:
        options = {"fed": (0, 2), "symbolic": symbolic}
        model, feeds = one_node("DeformConv", inputs, attrs | {"pads": [1, 0, 0, 1]}, **options)
        assert_same(Backend.run_model(model, feeds), ReferenceEvaluator(model).run(None, feeds))


def candidates(images, classes, count):
    """On a coarse grid, so that there are ties, flipped corners and boxes with no area."""
    rng = np.random.default_rng(0)
    boxes, scores = (
        rng.integers(0, 6, (images, count, 4)),
        rng.integers(-4, 5, (images, classes, count)),
    )
    return boxes.astype(np.float32), scores.astype(np.float32)


@pytest.mark.parametrize("center_point_box", [0, 1])
@pytest.mark.parametrize("limits", [[], [4], [2**63 - 1, 0.25], [9, 0.5, 1], [-1, 0.5]], ids=str)
def test_suppression(center_point_box, limits):
    inputs = [np.array([x], np.float32 if i else np.int64) for i, x in enumerate(limits)]
    options = {"center_point_box": center_point_box, "dynamic": range(1, 2 + len(inputs))}
    compare("NonMaxSuppression", *candidates(2, 3, 20), *inputs, **options)


def test_suppression_among_no_boxes():
    compare("NonMaxSuppression", *candidates(2, 3, 0), np.int64([3]), dynamic=[1])


@pytest.mark.parametrize(
    ("op_type", "inputs"),
    [
        ("NonMaxSuppression", [*candidates(2, 3, 20), np.int64([3]), np.float32([0.25])]),
        ("RoiAlign", [floats(2, 3, 6, 7), REGIONS, OWNERS]),
        ("GridSample", [floats(2, 3, 4, 5), floats(2, 5, 3, 2)]),
    ],
)
def test_saved_again(op_type, inputs, tmp_path):
    model, feeds = one_node(op_type, inputs, {}, fed=(0, 1), symbolic=True)
    of.save_graph(load(model, tmp_path), tmp_path / "again.onnx")
    assert_same(runtime(tmp_path / "again.onnx").run(None, feeds), runtime(model).run(None, feeds))
