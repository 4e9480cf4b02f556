"""Runs a call at once, on arrays, Tensors and literals."""

from __future__ import annotations

import numpy as np

from opforge.core.call import Call, Operand, Outcome
from opforge.data.libraries import CPU
from opforge.data.tensor import Tensor, unwrap, wrap
from opforge.dispatch.launcher import input_devices
from opforge.errors import ValidationError


def run(call: Call) -> Outcome:
    operands = [call.operand(position) for position in range(len(call.inputs))]
    binding = call.bind([operand.type for operand in operands])
    device = call.device([operand.device for operand in operands], binding)
    arrays = [
        operand.data if operand.device else call.to_array(i, operand, binding)
        for i, operand in enumerate(operands)
    ]
    if device is not CPU:
        for i, place in enumerate(input_devices(binding, device)):
            if (source := operands[i].device or CPU) is not place:
                arrays[i] = place.receive(arrays[i], source)
    for position in binding.ref_inputs:
        if not _is_writable(call.inputs[position], operands[position]):
            name = call.input_names()[position]
            raise ValidationError(
                f"input {name} is a Ref, so it must be a writable array or Tensor"
            )
    binding.shapes_from(arrays)  # as in a graph, a bad shape is reported before a missing kernel
    outputs = call.op.launcher(binding, device, call.label).run_isolated(arrays)
    has_array = any(operand.device for operand in operands)
    if not has_array or any(isinstance(value, Tensor) for value in call.inputs):
        outputs = list(map(wrap, outputs))
    return Outcome(binding, outputs)


def _is_writable(value: object, operand: Operand) -> bool:
    """Whether the caller would see a write. It would not if reading `value` made a copy."""
    given = unwrap(value)
    if isinstance(given, np.ndarray):
        return given.flags.writeable and given.dtype == operand.data.dtype
    return given is operand.data
