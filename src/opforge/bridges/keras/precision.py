"""Under a mixed policy, an op that lacks the 16-bit type gets its inputs widened."""

from __future__ import annotations

from typing import Any

import keras

from opforge.bridges.keras import private
from opforge.bridges.widening import Policy
from opforge.core.handlers import dtype_of, is_data

_HALVES = "float16", "bfloat16"


def _applies_to(value: Any) -> bool:
    if isinstance(value, keras.KerasTensor):  # no layer is running
        policy = keras.config.dtype_policy()
        return value.dtype in _HALVES and bool(policy.compute_dtype != policy.variable_dtype)
    if is_data(value) or not keras.ops.is_tensor(value):
        return False
    return dtype_of(value).name in _HALVES and private.autocast_dtype() in _HALVES


POLICY = Policy(_applies_to, lambda tensor, dtype: keras.ops.cast(tensor, dtype.name))
