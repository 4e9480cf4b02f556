"""Non-maximum suppression, for each image and class in turn."""

import math
from typing import Any

from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.mapping import stacked
from opforge_ops.onnx.importers.sizes import integers, scalar, shaped, size, sizes, vector
from opforge_ops.precision import cast


@importer("NonMaxSuppression")
def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_boxes_per_class: Any = None,
    iou_threshold: Any = None,
    score_threshold: Any = None,
    *,
    center_point_box: int,
) -> Any:
    scores = shaped(scores, [None] * 3)
    boxes = shaped(boxes, [scores.shape[0], scores.shape[2], 4])
    if center_point_box:
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = ops.concat_v2([centres - halves, centres + halves], -1)
    images, classes, count = sizes(scores)
    limit = 0 if max_output_boxes_per_class is None else scalar(max_output_boxes_per_class)
    limit = ops.maximum(ops.minimum(integers(limit), count), 0)
    overlap = 0.0 if iou_threshold is None else scalar(iou_threshold)
    least = -math.inf if score_threshold is None else scalar(score_threshold)
    if score_threshold is None:  # even the lowest score takes part
        scores = ops.maximum(scores, float(scores.dtype.limits.min))

    def picks(row: Any) -> Any:
        """Padded with -1, so that the rows can be stacked."""
        image, label = integers(row) // classes, integers(row) % classes
        inputs = boxes[image], scores[image, label], cast(limit, "int32"), overlap, least
        picked = ops.non_max_suppression_v3(*inputs)
        return ops.pad_v2(picked, vector([0, limit - size(picked, 0)])[None], -1)

    table = stacked(picks, [images * classes, limit], "int32")
    places = ops.where(table >= 0)
    rows, indices = places[:, 0], integers(ops.gather_nd(table, places))
    return ops.pack([rows // classes, rows % classes, indices], axis=1)
