"""The outputs of a call on tensors that have no values, and whose sizes may be symbols."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from opforge.bridges.handler import unknown_shape
from opforge.bridges.torch import layouts
from opforge.bridges.torch.tensors import are_traced, depends_on_data
from opforge.core.call import BoundCall
from opforge.data.shapes import Shape
from opforge.errors import ValidationError, blaming
from opforge.support import trees


def outputs_of(
    call: BoundCall, inputs: Sequence[torch.Tensor], dims: Sequence[tuple[Any, ...]]
) -> list[torch.Tensor]:
    shapes = shapes_of(call, dims)
    for position, shape in enumerate(shapes):
        if not shape.is_known and (shape.rank is None or not _can_make_sizes(inputs)):
            raise unknown_shape(call, position, shape, "PyTorch needs shapes before the op runs")
    if shared := call.op.op_def.data_sizes:
        shapes = shapes_of(call, dims, tuple([_new_size() for _ in shared]))
    sizes = [[_new_size() if n is None else n for n in shape] for shape in shapes]
    return layouts.empty(call, inputs, sizes)


def _can_make_sizes(inputs: Sequence[torch.Tensor]) -> bool:
    """Only a compiler's fake kernel has symbols for sizes that depend on the data."""
    return (not inputs or are_traced(inputs)) and torch.library.get_ctx() is not None


def _new_size() -> Any:
    return torch.library.get_ctx().new_dynamic_size()


def no_outputs(
    call: BoundCall, inputs: Sequence[torch.Tensor], dims: Sequence[tuple[Any, ...]]
) -> list[torch.Tensor]:
    """The stacked outputs of no calls at all."""
    sizes = []
    for position, shape in enumerate(shapes_of(call, dims)):
        if not shape.is_known:
            raise unknown_shape(call, position, shape, "a map over nothing never runs the op")
        sizes.append([0, *shape])
    return layouts.empty(call, inputs, sizes)


def shapes_of(
    call: BoundCall, dims: Sequence[tuple[Any, ...]], data_sizes: Any = ()
) -> list[Shape]:
    """Patterns and shape functions calculate with the symbols, and each comparison is guarded."""
    # A size that depends on the data goes by its name instead.
    named = {str(n): n for shape in dims for n in shape if depends_on_data(n)}
    usable = [tuple(str(n) if depends_on_data(n) else n for n in shape) for shape in dims]
    try:
        shapes = call.output_shapes(usable, data_sizes)
    except ValidationError:
        # The call is wrong, and is best described in numbers. Or a shape function needs real ints,
        # and the program is then compiled for these sizes alone.
        usable = [tuple(n if type(n) is str else int(n) for n in row) for row in usable]
        shapes = _with_real_attrs(call).output_shapes(usable, data_sizes)
    rows = (shape.named_dims for shape in shapes)
    return [Shape(x and [named.get(n) if type(n) is str else n for n in x]) for x in rows]


def _with_real_attrs(call: BoundCall) -> BoundCall:
    binding = call.binding
    if not binding.is_symbolic:
        return call
    attrs = {k: x.dims if isinstance(x, Shape) else x for k, x in binding.attrs.items()}
    attrs = trees.map_leaves(lambda x: int(x) if isinstance(x, torch.SymInt) else x, attrs)
    with blaming(call.op.name):
        real = call.op.binder.bind(binding.input_types, binding.inputs.lengths, attrs)
    return call._replace(binding=real)
