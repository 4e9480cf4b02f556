"""Under a mixed policy, an op that lacks the 16-bit type gets its inputs widened."""

from __future__ import annotations

from typing import Any

import keras

from opforge.bridges.casting import Policy
from opforge.bridges.keras import private
from opforge.core.handlers import dtype_of, is_data
from opforge.data.dtypes import DType

_HALVES = "float16", "bfloat16"


class MixedPolicy(Policy):
    restores_results = True  # a recurrent cell or a residual sum counts on the compute dtype

    def applies_to(self, value: Any) -> bool:
        if isinstance(value, keras.KerasTensor):  # no layer is running
            policy = keras.config.dtype_policy()
            return value.dtype in _HALVES and bool(policy.compute_dtype != policy.variable_dtype)
        if is_data(value) or not keras.ops.is_tensor(value):
            return False
        return dtype_of(value).name in _HALVES and private.autocast_dtype() in _HALVES

    def cast(self, tensor: Any, dtype: DType) -> Any:
        return keras.ops.cast(tensor, dtype.name)
