"""Checks the data that a run is given against the values that it stands for."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from opforge.core.operands import Operand
from opforge.data.dtypes import DType
from opforge.data.libraries import CPU
from opforge.data.shapes import Shape
from opforge.errors import ValidationError
from opforge.graph.node import Value
from opforge.support.messages import brief

NamedSizes: TypeAlias = dict[str, tuple[int, Value]]
"""The size that each name has had in a run's feeds so far, and the value that had it."""


class Feed:
    """What one value asks of its data, worked out once for all runs."""

    def __init__(self, value: Value) -> None:
        self.value = value
        is_plain = value.node.device is CPU and value.dtype.kind not in ("string", "opaque")
        self._plain_dtype = value.dtype.numpy if is_plain else None
        """An ndarray of this very dtype needs no conversion."""
        self._rank, axes = value.shape.rank, list(enumerate(value.shape.named_dims or ()))
        self._sizes = [(axis, size) for axis, size in axes if isinstance(size, int)]
        self._names = [(axis, name) for axis, name in axes if isinstance(name, str)]

    def read(self, data: Any, seen: NamedSizes) -> Any:
        if self.value.node.is_pinned:
            raise ValidationError(
                "other nodes, such as gradients, were built for this constant's data. "
                "Make it a placeholder to vary it"
            )
        if type(data) is not np.ndarray or data.dtype is not self._plain_dtype:
            data = self._converted(data)
        shape = data.shape
        if self._rank is not None and len(shape) != self._rank:
            raise self._misshapen(shape)
        for axis, size in self._sizes:
            if shape[axis] != size:
                raise self._misshapen(shape)
        for axis, name in self._names:
            size, source = seen.setdefault(name, (shape[axis], self.value))
            if shape[axis] != size:
                reason = f", and {brief(name)} is {size} in the feed for {source.name!r}"
                raise self._misshapen(shape, reason)
        return data

    def _converted(self, data: Any) -> Any:
        operand, device, dtype = Operand.of(data), self.value.node.device, self.value.dtype
        if operand.device not in (None, device):
            raise ValidationError(f"the data is on {operand.device}, but must be on {device}")
        if isinstance(operand.type, DType) and operand.type is not dtype:
            raise ValidationError(
                f"the data is {operand.type}, but must be {dtype}. Arrays are never cast silently"
            )
        return operand.data if operand.device else device.upload(operand.to_array(dtype))

    def _misshapen(self, shape: Any, reason: str = "") -> ValidationError:
        found, wanted = Shape(tuple(shape)), self.value.shape
        return ValidationError(f"the data has shape {found}, but must have {wanted}{reason}")
