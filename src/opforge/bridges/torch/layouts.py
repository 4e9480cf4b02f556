"""The memory layout of a result: that of an input with the same pattern, or else row-major.

The real kernels and the fake one both ask here, since compiled code relies on their agreeing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from opforge.bridges.torch.tensors import comparable, settled, torch_type
from opforge.core.call import BoundCall


def namesakes(call: BoundCall) -> list[list[int]]:
    """For each result, the positions of the inputs with its pattern.

    A derived op has no patterns, so a derivative follows any input of its shape.
    """
    binding = call.binding
    if (found := binding.memo.get(namesakes)) is None:
        patterns = [arg.pattern for _, arg in binding.inputs.slots]
        found = binding.memo[namesakes] = [
            [i for i, x in enumerate(patterns) if x == arg.pattern and (x or call.op.parent)]
            for _, arg in binding.outputs.slots
        ]
    return found


def models(
    call: BoundCall, inputs: Sequence[torch.Tensor], shapes: Sequence[Sequence[Any]]
) -> list[torch.Tensor | None]:
    """For each result, the input whose layout it takes. One that is broadcast gives none."""
    return [
        next((inputs[i] for i in positions if comparable(inputs[i].shape) == wanted), None)
        for positions, wanted in zip(namesakes(call), map(comparable, shapes), strict=True)
    ]


def laid_out(
    call: BoundCall, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    if all(map(torch.Tensor.is_contiguous, inputs)):
        return list(map(settled, outputs))
    return list(map(settled, outputs, models(call, inputs, [y.shape for y in outputs])))


def empty(
    call: BoundCall, inputs: Sequence[torch.Tensor], shapes: Sequence[Sequence[Any]]
) -> list[torch.Tensor]:
    device = next((x.device for x in inputs if not x.is_cpu), "cpu")
    dtypes = map(torch_type, call.binding.output_types)
    return [
        torch.empty(shape, dtype=dtype, device=device)
        if model is None
        else torch.empty_like(model, dtype=dtype, device=device)
        for shape, dtype, model in zip(shapes, dtypes, models(call, inputs, shapes), strict=True)
    ]
