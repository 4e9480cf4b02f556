"""Non-maximum suppression, as that of one class in one image."""

from typing import Any

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops.library import ops
from opforge_ops.onnx.exporters.operands import cast, fixed, vector


@exporter(ops.non_max_suppression_v3)
def suppress_v3(
    onnx: Writer, boxes: of.Value, scores: of.Value, limit: of.Value, *thresholds: of.Value
) -> Any:
    def single(x: of.Value, axes: list[int]) -> Any:
        return onnx.Unsqueeze(cast(onnx, x, x.dtype, "float32"), axes)

    inputs = single(boxes, [0]), single(scores, [0, 1]), vector(onnx, limit)
    picked = onnx.NonMaxSuppression(*inputs, *(single(x, [0]) for x in thresholds))
    return cast(onnx, onnx.Gather(picked, 2, axis=1), "int64", "int32")


@exporter(ops.non_max_suppression_v4)
def suppress_v4(onnx: Writer, *inputs: of.Value, pad_to_max_output_size: bool) -> Any:
    picked = suppress_v3(onnx, *inputs)
    return _counted(onnx, [picked], inputs[2], pad_to_max_output_size)


@exporter(ops.non_max_suppression_v5)
def suppress_v5(onnx: Writer, *inputs: of.Value, pad_to_max_output_size: bool) -> Any:
    _, scores, limit, *_, sigma = inputs
    if fixed("soft_nms_sigma", sigma):
        raise NotImplementedError("a soft_nms_sigma other than 0")
    picked = suppress_v3(onnx, *inputs[:-1])
    return _counted(onnx, [picked, onnx.Gather(scores, picked)], limit, pad_to_max_output_size)


def _counted(onnx: Writer, columns: list[Any], limit: of.Value, pad: bool) -> list[Any]:
    """The columns, padded with zeros if that is wanted, and how long they were."""
    count = onnx.Size(columns[0])
    if pad:
        amounts = onnx.Concat([0], onnx.Sub(vector(onnx, limit), count), axis=0)
        columns = [onnx.Pad(column, amounts) for column in columns]
    return [*columns, cast(onnx, count, "int64", "int32")]
