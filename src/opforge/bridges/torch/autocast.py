"""Under `torch.autocast`, the dtypes to which the inputs of a call are cast."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from opforge.binding.inference import InputType
from opforge.bridges import to_torch
from opforge.bridges.casting import Policy
from opforge.bridges.torch.tensors import own_type, torch_type
from opforge.core.call import Call
from opforge.data.dtypes import DType
from opforge.defs.layout import Layout

KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}
"""The dispatcher's key for each kind of device."""


class _Autocast(Policy):
    def applies_to(self, value: Any) -> bool:
        if not isinstance(value, torch.Tensor):
            return False
        device = value.device.type
        return bool(torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device))

    def cast(self, tensor: Any, dtype: DType) -> Any:
        return tensor.to(torch_type(dtype))

    def types(self, call: Call, types: Sequence[InputType]) -> list[InputType]:
        """A rule from `register_autocast` comes first. As PyTorch's own, it spares float64."""
        native: Any = to_torch(call.op, label=call.label)
        rules, types = native.definition.autocast_rules, list(types)
        slots = Layout(call.op.op_def.inputs, call.lengths).slots
        for position, (x, (_, arg)) in enumerate(zip(call.inputs, slots, strict=True)):
            is_ruled = self.applies_to(x) and x.device.type in rules and not arg.is_ref
            if is_ruled and x.is_floating_point() and x.dtype is not torch.float64:
                types[position] = own_type(rules[x.device.type])
        return super().types(call, types)

    def cast_inputs(self, call: Call) -> list[Any]:
        """For a call on tensors alone."""
        types: Any = self.types(call, [own_type(x.dtype) for x in call.inputs])
        return list(map(self.cast, call.inputs, types))


POLICY = _Autocast()
