"""Softmax and its logarithm."""

import numpy as np

from opforge_kernels.numpy.pointwise import BASELINE, Array
from opforge_kernels.numpy.widening import widened
from opforge_ops.softmax import LogSoftmax, Softmax


@Softmax.kernel(priority=BASELINE)
@widened
def softmax(logits: Array) -> Array:
    weights = np.exp(_shifted(logits))
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


@LogSoftmax.kernel(priority=BASELINE)
@widened
def log_softmax(logits: Array) -> Array:
    shifted = _shifted(logits)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted


def _shifted(logits: Array) -> Array:
    """With the greatest of each row moved to 0, so that `exp` cannot overflow."""
    greatest: Array = logits.max(axis=-1, keepdims=True, initial=-np.inf)
    return logits - greatest
