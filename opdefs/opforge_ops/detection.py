"""Boxes in images, each as `[y1, x1, y2, x2]`: choosing among them, and cutting them out."""

import math
from typing import Any, NamedTuple

import opforge as of
from opforge_ops.library import SIGNED, declare, ops
from opforge_ops.precision import cast
from opforge_ops.samples import distinct
from opforge_ops.shape_rules import Constant, not_negative
from opforge_ops.sizes import sizes
from opforge_ops.windows import given_sizes

_BOXES, _SCORES = [[0, 0, 2, 2], [2, 3, 0, 0], [5, 5, 6, 6], [1, 1, 1, 4]], [3, 4, 2, 1]


def _check_limits(*, max_output_size_value: Constant, iou_threshold_value: Constant) -> None:
    if max_output_size_value is not None:
        not_negative("max_output_size", max_output_size_value)
    if iou_threshold_value is not None and not 0 <= iou_threshold_value <= 1:
        raise ValueError(f"iou_threshold is {iou_threshold_value}, but must be in [0, 1]")


def _check_sigma(*, soft_nms_sigma_value: Constant) -> None:
    if soft_nms_sigma_value is not None and not soft_nms_sigma_value >= 0:
        raise ValueError(f"soft_nms_sigma is {soft_nms_sigma_value}, but must be >= 0")


def _padded_shapes(
    *_: of.Shape, pad_to_max_output_size: bool, max_output_size_value: Constant
) -> tuple[of.Shape, of.Shape]:
    count = max_output_size_value if pad_to_max_output_size else None
    return of.Shape([None if count is None else count.item()]), of.Shape([])


def _scored_shapes(
    *_: of.Shape, pad_to_max_output_size: bool, max_output_size_value: Constant
) -> tuple[of.Shape, ...]:
    selected, count = _padded_shapes(
        pad_to_max_output_size=pad_to_max_output_size, max_output_size_value=max_output_size_value
    )
    return selected, selected, count


def _suppression(name: str, threshold: str = "T_threshold") -> of.Op:
    op = declare(name)
    for type_attr in dict.fromkeys(["T", threshold]):
        op.attr(f"{type_attr}: {{half, float}} = float")
    return (
        op.input("boxes: T[n, 4]")
        .input("scores: T[n]")
        .input("max_output_size: int32[]")
        .input(f"iou_threshold: {threshold}[]")
        .input(f"score_threshold: {threshold}[]")
        .output("selected_indices: int32[_k]")
        .check(_check_limits)
        .not_differentiable()
        .saves()
    )


NonMaxSuppressionV3 = (
    _suppression("NonMaxSuppressionV3")
    .sample(_BOXES, _SCORES, 3, 0.5, 1)
    .sample(distinct(0, 4), [], 3, 0.5, 0)
    .doc("""Picks boxes from the highest score down, and skips those that overlap one it has picked.

    Overlap is the area of the intersection over that of the union, and must be above
    `iou_threshold` to count. Only scores above `score_threshold` take part, and of equal ones the
    first comes first. A box may be given by either pair of opposite corners.

    >>> boxes = [[0, 0, 2, 2], [0, 0, 2, 3], [5, 5, 6, 6]]
    >>> of.ops.non_max_suppression_v3(boxes, [0.8, 0.9, 0.7], 10, 0.5, 0)
    Tensor([1, 2], dtype=int32)
    """)
)

NonMaxSuppressionV4 = (
    _suppression("NonMaxSuppressionV4")
    .attr("pad_to_max_output_size: bool = false")
    .output("valid_outputs: int32[]")
    .shape_fn(_padded_shapes)
    .sample(_BOXES, _SCORES, 2, 0.5, 0)
    .sample(_BOXES, _SCORES, 5, 0.5, 1, pad_to_max_output_size=True)
    .doc("""NonMaxSuppressionV3 that also counts the boxes, and can pad their indices with zeros.

    >>> boxes = [[0, 0, 2, 2], [0, 0, 2, 3], [5, 5, 6, 6]]
    >>> picked, count = of.ops.non_max_suppression_v4(boxes, [0.8, 0.9, 0.7], 4, 0.5, 0, True)
    >>> picked.data.tolist(), int(count)
    ([1, 2, 0, 0], 2)
    """)
)

NonMaxSuppressionV5 = (
    _suppression("NonMaxSuppressionV5", threshold="T")
    .attr("pad_to_max_output_size: bool = false")
    .input("soft_nms_sigma: T[]")
    .output("selected_scores: T[_k]")
    .output("valid_outputs: int32[]")
    .check(_check_sigma)
    .shape_fn(_scored_shapes)
    .sample(_BOXES, _SCORES, 2, 0.5, 0, 0)
    .sample(_BOXES, _SCORES, 5, 0.5, 1, 0.5, pad_to_max_output_size=True)
    .doc("""NonMaxSuppressionV4 that also gives the scores, and can lower them instead of skipping.

    If `soft_nms_sigma` is positive, `iou_threshold` has no effect. Each box that is picked then
    multiplies the score of each other by `exp(-overlap**2 / (2 * soft_nms_sigma))`.

    >>> twins = [[0, 0, 1, 1], [0, 0, 1, 1]]
    >>> of.ops.non_max_suppression_v5(twins, [1, 1], 2, 0.5, 0, 0.5).selected_scores.data.round(2)
    array([1.  , 0.37], dtype=float32)
    """)
)


def _crops_shape(
    image: of.Shape, boxes: of.Shape, *_: of.Shape, crop_size_value: Constant
) -> of.Shape:
    size = given_sizes("crop_size", crop_size_value, 2)
    if 0 in (image[1], image[2], *size):
        raise ValueError(f"image {image} and crop_size {size} each need a height and a width")
    return of.Shape([boxes[0], *size, image[3]])


_FRACTIONS = [[0.1, 0.15, 0.8, 0.9], [1.3, 0.7, 0.2, -0.2]]

CropAndResize = (
    declare("CropAndResize")
    .attr(f"T: {{half, float, double, {SIGNED}, uint8, uint16}}")
    .attr("method: {'bilinear', 'nearest'} = 'bilinear'")
    .attr("extrapolation_value: float = 0.0")
    .input("image: T[_, _, _, channels]")
    .input("boxes: float[n, 4]")
    .input("box_ind: int32[n]")
    .input("crop_size: int32[2]")
    .output("crops: float[n, _, _, channels]")
    .shape_fn(_crops_shape)
    .saves("image", "boxes", "box_ind", "crop_size")
    .sample(distinct(2, 3, 4, 2), _FRACTIONS, [1, 0], [2, 2], extrapolation_value=9.0)
    .sample(distinct(1, 3, 4, 1), _FRACTIONS, [0, 0], [1, 2], method="nearest")
    .sample(distinct(1, 2, 2, 1), distinct(0, 4), [], [2, 1])
    .doc("""Samples a grid of `crop_size` points in each box, from the image that `box_ind` names.

    A coordinate is 0 at an image's first pixel and 1 at its last, and a grid runs from one corner
    of its box to the other. Points outside the image get `extrapolation_value`, and those of a box
    that is not finite get NaN.

    >>> row = np.float32([0, 10, 20]).reshape(1, 1, 3, 1)
    >>> of.ops.crop_and_resize(row, [[0, 0.5, 0, 1.25]], [0], [1, 4]).ravel()
    array([10., 15., 20.,  0.], dtype=float32)
    """)
)


class _Points(NamedTuple):
    """Where the points of each box lie along one axis, in the shape `[boxes, points]`."""

    lower: Any
    upper: Any
    fraction: Any
    is_inside: Any


def _points(start: Any, end: Any, count: Any, size: Any) -> _Points:
    """The steps are TensorFlow's, since their rounding decides if a point at an edge is inside."""
    steps, last = ops.cast(ops.range(0, count, 1), "float32"), ops.cast(size - 1, "float32")
    # Sizes may be NumPy's while boxes are a framework's, and only ops take both.
    intervals = ops.cast(ops.maximum(count - 1, 1), "float32")
    stride = ops.real_div(ops.mul(end - start, last), intervals)
    first = ops.mul(ops.select_v2(count > 1, start, (start + end) * 0.5), last)
    places = ops.add_v2(first, ops.mul(steps, stride))
    is_inside = (places >= 0) & ops.less_equal(places, last)
    places = ops.select_v2(is_inside, places, 0)
    lower, upper = ops.floor(places), ops.ceil(places)
    return _Points(ops.cast(lower, "int32"), ops.cast(upper, "int32"), places - lower, is_inside)


@CropAndResize.decomposition
def _crop_and_resize(
    image: Any, boxes: Any, box_ind: Any, crop_size: Any, *, method: str, extrapolation_value: float
) -> Any:
    batch, height, width, channels = ops.unpack(sizes(image), 4)
    counts = ops.unpack(crop_size, 2)
    y1, x1, y2, x2 = ops.split(1, boxes, 4)
    y = _Points(*(part[:, :, None] for part in _points(y1, y2, counts[0], height)))
    x = _Points(*(part[:, None, :] for part in _points(x1, x2, counts[1], width)))
    pixels = ops.reshape(image, ops.pack([batch * height * width, channels]))
    tops = ops.gather_v2(ops.range(0, batch, 1) * height, box_ind, 0)[:, None, None]

    def read(row: Any, column: Any) -> Any:
        places = ops.add_v2(ops.mul(ops.add_v2(tops, row), width), column)
        return cast(ops.gather_v2(pixels, places, 0), "float32")

    def blend(lower: Any, upper: Any, fraction: Any) -> Any:
        return lower + ops.mul(upper - lower, fraction[..., None])

    if method == "nearest":
        crops = read(*(ops.select_v2(p.fraction < 0.5, p.lower, p.upper) for p in (y, x)))
    else:
        above, below = (blend(read(row, x.lower), read(row, x.upper), x.fraction) for row in y[:2])
        crops = blend(above, below, y.fraction)
    outside = ops.select_v2(ops.all(ops.is_finite(boxes), 1), extrapolation_value, math.nan)
    return ops.select_v2(
        (y.is_inside & x.is_inside)[..., None], crops, outside[:, None, None, None]
    )
