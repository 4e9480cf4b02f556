"""What happens inside the op: a kernel of any kind runs on real tensors."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import torch

from opforge.bridges.routes import Route
from opforge.bridges.torch import cuda, inlining, layouts, native
from opforge.bridges.torch.library import library_of
from opforge.bridges.torch.tensors import (
    from_array,
    from_result,
    to_array,
    to_read_only_array,
    with_strides,
)
from opforge.core.call import BoundCall
from opforge.data.libraries import CPU


def results(call: BoundCall, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """In the form that the fake kernel promises."""
    route = Route.of(call, library_of(inputs), is_tracing=False)
    if not route.obstacle:
        return layouts.laid_out(call, inputs, inlining.compute(route, inputs))
    if native.serves_eagerly(route):
        with suppress(ValueError, RuntimeError):  # the way below reports it as any other call does
            return native.run(route, [x.detach() for x in inputs])
    if (gpu := cuda.gpu_of(inputs)) and cuda.has_kernel(call):
        return layouts.laid_out(call, inputs, cuda.compute(call, inputs, gpu))
    outputs = _on_host(route, inputs)
    elsewhere = [tensor.device for tensor in inputs if not tensor.is_cpu]
    return [output.to(elsewhere[0]) for output in outputs] if elsewhere else outputs


def _on_host(route: Route, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    call, count = route.call, route.call.binding.visible.count
    read = to_array if call.binding.ref_inputs else to_read_only_array
    arrays = call.compute(list(map(read, inputs)), CPU, route.caller)
    is_row_major = all(map(torch.Tensor.is_contiguous, inputs))
    outputs = [from_result(x, from_array if is_row_major else with_strides) for x in arrays[:count]]
    outputs += map(from_array, arrays[count:])
    return outputs if is_row_major else layouts.laid_out(call, inputs, outputs)
