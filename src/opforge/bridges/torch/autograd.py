"""The op's kernel for PyTorch's autograd: backward, forward and under `torch.func`.

It records the call as a built-in op's kernel does: once for each level of `torch.func`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from opforge.autodiff.rules import differentiable_inputs
from opforge.bridges import derivatives
from opforge.bridges.bound import BoundCall
from opforge.bridges.torch.compiling import never_compiled
from opforge.bridges.torch.schema import Schema
from opforge.bridges.torch.tensors import are_traced, from_array
from opforge.errors import ValidationError
from opforge.runtime.frontends import constant_value, dtype_of

_AFTER_AUTOGRAD = torch._C._after_autograd_keyset


def make_kernel(overload: Any, schema: Schema, compute: Callable[..., Any]) -> Callable[..., Any]:
    def run_below(keys: Any, args: Sequence[Any]) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return overload.redispatch(keys & _AFTER_AUTOGRAD, *args)

    @never_compiled
    def kernel(keys: Any, *args: Any) -> Any:
        may_record = torch.is_grad_enabled() and torch._C._any_requires_grad(*args)
        if not may_record and forward_ad._current_level < 0:
            return run_below(keys, args)
        call, inputs = schema.read(args)
        flows = differentiable_inputs(call.binding)
        if call.binding.ref_inputs:
            _check_refs(call, inputs, flows)
        results = run_below(keys, args)
        if not any(flow and _varies(x) for x, flow in zip(inputs, flows, strict=True)):
            return results
        outputs = _Record.at_this_level(call, flows, schema.outputs(results), inputs)
        return schema.results(call.binding, outputs)

    return kernel


def _varies(tensor: torch.Tensor) -> bool:
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return forward_ad.unpack_dual(tensor).tangent is not None


def _check_refs(call: BoundCall, inputs: Sequence[torch.Tensor], flows: Sequence[bool]) -> None:
    for (name, arg), tensor, flow in zip(call.binding.inputs.slots(), inputs, flows, strict=True):
        if (flow or arg.is_ref) and _varies(tensor):
            raise ValidationError(
                f"an op that writes to a Ref input cannot be differentiated, but input {name} "
                "requires a gradient. Call it under torch.no_grad(), or on detached tensors"
            ).blame(call.op.name)


class _Record(torch.autograd.Function):
    """Attaches outputs that have been computed already to their inputs."""

    @classmethod
    def at_this_level(
        cls, call: BoundCall, flows: list[bool], outputs: list[Any], inputs: Sequence[Any]
    ) -> Any:
        apply = super(torch.autograd.Function, cls).apply  # Function's own visits every level
        if not torch._C._are_functorch_transforms_active():
            return apply((call, flows, outputs), *inputs)
        with enable_single_level_autograd_function():
            return apply((call, flows, outputs), *inputs)

    @staticmethod
    def forward(ctx: Any, record: tuple[Any, ...], *inputs: torch.Tensor) -> Any:
        ctx.call, ctx.flows, outputs = record
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs, *outputs)
        if forward_ad._current_level >= 0:
            ctx.save_for_forward(*inputs, *outputs)
        return tuple(outputs)

    @staticmethod
    @never_compiled
    def backward(ctx: Any, *gradients: Any) -> Any:
        call, saved, count = ctx.call, ctx.saved_tensors, len(ctx.flows)
        inputs, outputs = saved[:count], saved[count:]
        needs = [a and b for a, b in zip(ctx.flows, ctx.needs_input_grad[1:], strict=True)]
        filled = [
            torch.zeros_like(y) if dy is None else dy.to_dense() if dy.is_sparse else dy
            for y, dy in zip(outputs, gradients, strict=True)
        ]
        if are_traced(saved):
            return None, *derivatives.fused_gradients(call, inputs, outputs, filled, needs)
        return None, *map(_as_tensor, call.gradients(inputs, outputs, filled, needs), inputs)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Any:
        flowing = [t if flow else None for t, flow in zip(tangents, ctx.flows, strict=True)]
        # PyTorch turns forward mode off here, and an outer jvp would then get zeros.
        with forward_ad._set_fwd_grad_enabled(True):
            saved = [forward_ad.unpack_dual(tensor).primal for tensor in ctx.saved_tensors]
            inputs, outputs = saved[: len(tangents)], saved[len(tangents) :]
            found = derivatives.output_tangents(ctx.call, inputs, outputs, flowing)
            return tuple(map(_as_tensor, found, outputs))


def _as_tensor(value: Any, like: torch.Tensor) -> Any:
    """A rule gives an ndarray or a Tensor for a gradient that it made from constants alone."""
    if value is None or isinstance(value, torch.Tensor):
        return value
    array: Any = constant_value(value)
    return from_array(array.copy(), dtype_of(value)).to(like.device)
