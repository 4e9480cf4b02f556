"""Non-maximum suppression. Each box that is picked is held against all that are left, at once."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from opforge_kernels.numpy.pointwise import BASELINE, Array, quiet
from opforge_kernels.numpy.widening import widen
from opforge_ops.detection import NonMaxSuppressionV3, NonMaxSuppressionV4, NonMaxSuppressionV5


@NonMaxSuppressionV3.kernel(priority=BASELINE)
def suppress_v3(*inputs: Array) -> Array:
    indices, _ = suppress_v4(*inputs, pad_to_max_output_size=False)
    return indices


@NonMaxSuppressionV4.kernel(priority=BASELINE)
def suppress_v4(*inputs: Array, pad_to_max_output_size: bool) -> tuple[Array, Array]:
    indices, _, count = suppress_v5(*inputs, 0, pad_to_max_output_size=pad_to_max_output_size)
    return indices, count


@NonMaxSuppressionV5.kernel(priority=BASELINE)
@quiet
def suppress_v5(
    boxes: Array, scores: Array, limit: Array, *thresholds: Array, pad_to_max_output_size: bool
) -> tuple[Array, Array, Any]:
    ranked = _picks(widen(boxes), widen(scores), *map(float, thresholds))
    picks = list(itertools.islice(ranked, int(limit)))
    length = int(limit) if pad_to_max_output_size else len(picks)
    indices, kept = np.zeros(length, np.int32), np.zeros(length, scores.dtype)
    for place, pick in enumerate(picks):
        indices[place], kept[place] = pick
    return indices, kept, np.int32(len(picks))


def _picks(
    boxes: Array, given: Array, iou_threshold: float, score_threshold: float, sigma: float
) -> Iterator[tuple[int, float]]:
    """The index and the final score of each box that is picked, in order."""
    starts, ends = np.minimum(boxes.T[:2], boxes.T[2:]), np.maximum(boxes.T[:2], boxes.T[2:])
    left = np.flatnonzero(given > score_threshold)
    scores = given[left]
    while left.size:
        # A negative score rises as it shrinks. As in TensorFlow, that does not move its box up.
        best = np.minimum(scores, given[left]).argmax()
        yield left[best], scores[best]
        overlaps = _overlaps(starts.take(left, 1), ends.take(left, 1), best)
        if sigma:
            scores = scores * np.exp(-0.5 / sigma * overlaps * overlaps)
            stays = scores > score_threshold
        else:
            stays = overlaps <= iou_threshold
        stays[best] = False
        left, scores = left[stays], scores[stays]


def _overlaps(starts: Array, ends: Array, box: Any) -> Array:
    """The intersection over the union of one box with each. A box with no area overlaps none."""
    sides = np.minimum(ends, ends[:, box, None]) - np.maximum(starts, starts[:, box, None])
    shared, areas = np.multiply(*np.maximum(sides, 0)), np.multiply(*(ends - starts))
    overlaps: Array = np.fmax(shared / (areas + areas[box] - shared), 0)
    return overlaps
