"""The handler of Keras's variables, which stand for a tensor of whichever back end is in use."""

from __future__ import annotations

from typing import Any

import keras

from opforge.core.wrapped import WrapperHandler
from opforge.releases import require_supported

require_supported("keras")


class _VariableHandler(WrapperHandler):
    precedence = 6

    def unwrap(self, value: Any) -> Any:
        if not isinstance(value, keras.Variable):
            return value
        # `value` has the compute dtype of the layer that is running.
        return keras.ops.convert_to_tensor(value.value)


HANDLER = _VariableHandler()
