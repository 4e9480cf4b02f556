"""The outputs of a call on tensors that have no values, and whose sizes may be symbols."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from opforge.bridges.handler import unknown_shape
from opforge.bridges.torch.tensors import are_traced, torch_type
from opforge.core.call import BoundCall
from opforge.data.shapes import Shape
from opforge.errors import ValidationError


def outputs_of(
    call: BoundCall, inputs: Sequence[torch.Tensor], dims: Sequence[tuple[Any, ...]]
) -> list[torch.Tensor]:
    sizes = []
    for position, shape in enumerate(_infer(call, dims)):
        # Only a compiler has symbols for sizes that depend on the data.
        if not shape.is_known and (shape.rank is None or (inputs and not are_traced(inputs))):
            raise unknown_shape(call, position, shape, "PyTorch needs shapes before the op runs")
        sizes.append(
            [torch.library.get_ctx().new_dynamic_size() if n is None else n for n in shape]
        )
    return _empty(call, inputs, sizes)


def no_outputs(
    call: BoundCall, inputs: Sequence[torch.Tensor], dims: Sequence[tuple[Any, ...]]
) -> list[torch.Tensor]:
    """The stacked outputs of no calls at all."""
    sizes = []
    for position, shape in enumerate(_infer(call, dims)):
        if not shape.is_known:
            raise unknown_shape(call, position, shape, "a map over nothing never runs the op")
        sizes.append([0, *shape])
    return _empty(call, inputs, sizes)


def _empty(
    call: BoundCall, inputs: Sequence[torch.Tensor], sizes: Sequence[Sequence[Any]]
) -> list[torch.Tensor]:
    device = next((x.device for x in inputs if not x.is_cpu), "cpu")
    return [
        torch.empty(shape, dtype=torch_type(dtype), device=device)
        for shape, dtype in zip(sizes, call.binding.output_types, strict=True)
    ]


def _infer(call: BoundCall, dims: Sequence[tuple[Any, ...]]) -> tuple[Shape, ...]:
    """Patterns and shape functions calculate with the symbols, and each comparison is guarded."""
    usable = [tuple(None if _depends_on_data(n) else n for n in shape) for shape in dims]
    with suppress(ValidationError):
        return call.output_shapes(usable)
    # The call is wrong, and is best described in numbers. Or a shape function needs real ints,
    # and the program is then compiled for these sizes alone.
    return call.output_shapes([tuple(n if n is None else int(n) for n in row) for row in usable])


def _depends_on_data(size: Any) -> bool:
    """Such a size cannot be compared with anything."""
    is_symbol = isinstance(size, torch.SymInt)
    return is_symbol and torch.fx.experimental.symbolic_shapes.has_free_unbacked_symbols(size)
