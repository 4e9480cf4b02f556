"""Sample inputs that are too large to write out."""

import math
from typing import Any

import numpy as np


def distinct(*shape: int) -> Any:
    """Small whole numbers in no order, and with no ties, as a literal that fits any dtype."""
    size = math.prod(shape)
    if size == 0:  # nested lists cannot say what follows an empty axis
        return np.zeros(shape, np.float32)
    scrambled = np.argsort(np.sin(np.arange(size) * 2.0))
    return scrambled.reshape(shape).tolist()
