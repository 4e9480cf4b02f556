"""Nearest Resize against ONNX's formulas in exact arithmetic."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import opforge as of
from onnx_models import load, one_node, parse, runtime
from opforge.formats.onnx import Backend

HALF = Fraction(1, 2)
PLACES = {
    "half_pixel": lambda i, n, m, s: (i + HALF) / s - HALF,
    "half_pixel_symmetric": lambda i, n, m, s: n * (1 - m / (s * n)) / 2 + (i + HALF) / s - HALF,
    "pytorch_half_pixel": lambda i, n, m, s: (i + HALF) / s - HALF if m > 1 else 0,
    "tf_half_pixel_for_nn": lambda i, n, m, s: (i + HALF) / s if s != 1 else i,
    "align_corners": lambda i, n, m, s: Fraction(i * (n - 1), max(m - 1, 1)),
    "asymmetric": lambda i, n, m, s: i / s,
}
ROUNDINGS = {
    "round_prefer_floor": lambda place: math.ceil(place - HALF),
    "round_prefer_ceil": lambda place: math.floor(place + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}
SIZES = [(26, 64), (14, 6), (20, 6), (10, 25), (7, 1), (1, 5), (6, 9), (14, 46), (33, 33)]

every_rounding = pytest.mark.parametrize("rounding", ROUNDINGS)
every_mode = pytest.mark.parametrize("mode", PLACES)


def pixels(old, new, scale, mode, rounding):
    places = (PLACES[mode](i, old, new, scale) for i in range(new))
    return [min(max(ROUNDINGS[rounding](place), 0), old - 1) for place in places]


def resized(x, *inputs, **attrs):
    """The same with constants, and where the run gives every size."""
    results = []
    for fed, symbolic in ((0,), False), (range(1 + len(inputs)), True):
        model, feeds = one_node("Resize", [x, *inputs], attrs, fed=fed, symbolic=symbolic)
        results.append(Backend.run_model(model, feeds)[0].tolist())
    assert results[0] == results[1]
    return results[0]


@every_mode
@every_rounding
def test_sizes(mode, rounding):
    attrs = {"coordinate_transformation_mode": mode, "nearest_mode": rounding}
    for old, new in SIZES:
        row = np.array(pixels(old, new, Fraction(new, old), mode, rounding))
        x = np.arange(2 * old).reshape(2, old)
        assert resized(x, None, None, [2, new], **attrs) == [row.tolist(), (row + old).tolist()]


@every_mode
@every_rounding
def test_a_scale_counts_as_the_fraction_that_it_was_rounded_from(mode, rounding):
    attrs = {"coordinate_transformation_mode": mode, "nearest_mode": rounding}
    for scale in map(Fraction, ["3", "5/2", "3/4", "1/3", "7/10", "11/10", "12/5", "64/26"]):
        found = resized(np.arange(33), None, np.float32([scale]), **attrs)
        assert found == pixels(33, int(33 * scale), scale, mode, rounding), scale


@every_rounding
@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_a_kept_aspect_ratio(policy, rounding):
    attrs = {"keep_aspect_ratio_policy": policy, "nearest_mode": rounding}
    for old, wanted in ((26, 13), (15, 40)), ((14, 21), (9, 2)), ((22, 11), (15, 30)):
        scale = (min if policy == "not_larger" else max)(map(Fraction, wanted, old))
        picks = [pixels(n, int(n * scale + HALF), scale, "half_pixel", rounding) for n in old]
        x = np.arange(math.prod(old)).reshape(old)
        assert resized(x, None, None, wanted, **attrs) == x[np.ix_(*picks)].tolist()


@every_rounding
def test_crops(rounding):
    attrs = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": -1.0}
    for roi, (old, new) in itertools.product(np.float32([[0.1, 1], [-0.25, 1.5]]), SIZES):
        start, end = (Fraction(float(bound)) for bound in roi)
        steps = [Fraction(i, new - 1) for i in range(new)] if new > 1 else [HALF]
        places = [(start + step * (end - start)) * (old - 1) for step in steps]
        expected = [ROUNDINGS[rounding](p) if 0 <= p <= old - 1 else -1 for p in places]
        assert resized(np.arange(old), roi, None, [new], nearest_mode=rounding, **attrs) == expected


def test_a_long_axis():
    attrs = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    x = np.arange(48_000)
    assert resized(x, None, None, [44_101], **attrs) == (x[:44_101] * 48_000 // 44_101).tolist()
    assert resized(x, None, np.float32([1 / 3]), **attrs) == x[::3].tolist()


def test_a_model_that_is_saved_again_picks_the_same_pixels(tmp_path):
    inputs = np.arange(20, dtype=np.float32), None, np.float32([0.3])
    attrs = {"nearest_mode": "round_prefer_ceil"}
    model, feeds = one_node("Resize", inputs, attrs, fed=(0, 2), symbolic=True)
    of.save_graph(load(model, tmp_path), tmp_path / "again.onnx")
    assert runtime(tmp_path / "again.onnx").run(None, feeds)[0].tolist() == [1, 5, 8, 11, 15, 18]


def test_upsample_is_refused_by_name_in_an_opset_that_has_dropped_it(tmp_path):
    model = parse("g (float[4] x, float[1] s) => (float[n] y) { y = Upsample(x, s) }", 10)
    with pytest.raises(of.FormatError, match="Upsample"):
        load(model, tmp_path)
