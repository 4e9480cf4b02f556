"""Under `torch.autocast`, the dtypes to which the inputs of a call are cast."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from opforge.binding.inference import InputType
from opforge.bridges.torch.tensors import own_type, torch_type
from opforge.core.call import Call
from opforge.data.dtypes import BY_NAME, DType, as_dtype
from opforge.defs.layout import Layout

_FLOATS = [BY_NAME[name] for name in ("float16", "bfloat16", "float32", "float64")]


def applies_to(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    device = value.device.type
    return bool(torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device))


def cast_types(
    call: Call, types: Sequence[InputType], rules: Mapping[str, torch.dtype]
) -> list[InputType]:
    """`rules` has the dtype that `register_autocast` was given for each kind of device."""
    return _widened(call, [_by_rule(*pair, rules) for pair in zip(call.inputs, types, strict=True)])


def _by_rule(value: Any, type_: InputType, rules: Mapping[str, torch.dtype]) -> InputType:
    is_ruled = applies_to(value) and value.device.type in rules
    if is_ruled and value.is_floating_point() and value.dtype is not torch.float64:
        return own_type(rules[value.device.type])
    return type_


def _widened(call: Call, types: list[InputType]) -> list[InputType]:
    """Floats that share a type get the narrowest that the op allows and that holds them all."""
    op_def = call.op.op_def
    args = [arg for _, arg in Layout(op_def.inputs, call.lengths).slots]
    sharing = defaultdict(list)
    for position, arg in enumerate(args):
        if any(types[position] is dtype for dtype in _FLOATS):
            sharing[arg.type].append(position)
    for declared, positions in sharing.items():
        target = _holding([types[i] for i in positions], _allowed(call, declared))
        for position in positions if target else ():
            if applies_to(call.inputs[position]) and not args[position].is_ref:
                types[position] = target or types[position]
    return types


def _allowed(call: Call, declared: DType | str) -> Iterable[DType]:
    if not isinstance(declared, str):
        return [declared]
    attr, given = call.op.op_def.attr(declared), call.attrs.get(declared)
    if attr.is_list:
        return []
    return attr.allowed or _FLOATS if given is None else [as_dtype(given)]


def _holding(types: Sequence[Any], allowed: Iterable[DType]) -> DType | None:
    widest = functools.reduce(torch.promote_types, map(torch_type, types))
    fitting = (x for x in _FLOATS if own_type(torch.promote_types(widest, torch_type(x))) is x)
    return next((dtype for dtype in fitting if dtype in allowed), None)
