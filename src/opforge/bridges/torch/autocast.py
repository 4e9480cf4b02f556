"""Under `torch.autocast`, the dtypes to which the inputs of a call are cast."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from opforge.binding.inference import InputType
from opforge.bridges.torch.tensors import own_type
from opforge.bridges.widening import widened
from opforge.core.call import Call


def applies_to(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    device = value.device.type
    return bool(torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device))


def cast_types(
    call: Call, types: Sequence[InputType], rules: Mapping[str, torch.dtype]
) -> list[InputType]:
    """`rules` has the dtype that `register_autocast` was given for each kind of device."""
    ruled = [_by_rule(*pair, rules) for pair in zip(call.inputs, types, strict=True)]
    return widened(call, ruled, applies_to)


def _by_rule(value: Any, type_: InputType, rules: Mapping[str, torch.dtype]) -> InputType:
    is_ruled = applies_to(value) and value.device.type in rules
    if is_ruled and value.is_floating_point() and value.dtype is not torch.float64:
        return own_type(rules[value.device.type])
    return type_
