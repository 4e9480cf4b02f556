"""The handler of Keras's variables, which stand for a tensor of whichever back end is in use."""

from __future__ import annotations

from typing import Any

import keras

from opforge.core.wrapped import WrapperHandler
from opforge.errors import ValidationError


class _KerasHandler(WrapperHandler):
    precedence = 6

    def unwrap(self, value: Any) -> Any:
        if isinstance(value, keras.KerasTensor):
            raise ValidationError(
                "a KerasTensor only describes a tensor. Call the op inside a layer, "
                "as in keras.layers.Lambda(lambda x: op(x))(tensor)"
            )
        if not isinstance(value, keras.Variable):
            return value
        # `value` has the compute dtype of the layer that is running.
        return keras.ops.convert_to_tensor(value.value)


HANDLER = _KerasHandler()
